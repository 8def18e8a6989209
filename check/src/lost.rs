//! A key that is converted for the comparison may not lead back to its row, nor may one whose row is in the wrong
//! partition. Such a row is then found on neither side, as one that has been deleted is, and only a second listing
//! tells the two apart.

use std::collections::HashSet;

use proto::{Key, Result, Span, View};

use crate::listing::{Group, Groups, Listing};
use crate::look::Depth;
use crate::pipeline::TableCheck;
use crate::side::Side;

/// The keys that the source, and the target, has listed and cannot find.
#[derive(Default)]
pub struct Lost([HashSet<Key>; 2]);

impl TableCheck {
    /// `cleared` are suspects that proved right.
    pub async fn note_lost(&self, cleared: &[&Group], lost: &mut Lost) -> Result<()> {
        for (at, (side, view)) in self.sides().into_iter().enumerate() {
            let is_listed = |group: &&&Group| [group.source, group.target][at].count > 0;
            let keys: Vec<Key> = cleared.iter().filter(is_listed).map(|group| group.key.clone()).collect();
            if may_lose_rows(view) && !keys.is_empty() {
                let found = side.hashes(view, &keys).await?;
                lost.0[at].extend(keys);
                self.strike_off(found, &mut lost.0[at])?;
            }
        }
        Ok(())
    }

    /// How many of the rows are there after all.
    pub async fn still_listed(&self, span: &Span, lost: Lost) -> Result<u64> {
        let mut rows = 0;
        for ((side, view), mut keys) in self.sides().into_iter().zip(lost.0).filter(|(_, keys)| !keys.is_empty()) {
            let listing = self.read(side, view, std::slice::from_ref(span), Depth::Rows).await?.listing;
            let listed = self.strike_off(listing.unwrap_or_default(), &mut keys)?;
            // Some may have been inserted anew.
            for keys in listed.chunks(crate::chunk::batch_rows(view)) {
                let found = self.strike_off(side.hashes(view, keys).await?, &mut keys.iter().cloned().collect())?;
                rows += (keys.len() - found.len()) as u64;
            }
        }
        Ok(rows)
    }

    /// Takes the listing's keys out of `keys`, and returns those that were there.
    fn strike_off(&self, listing: Listing, keys: &mut HashSet<Key>) -> Result<Vec<Key>> {
        let (mut groups, mut struck) = (Groups::new([listing, Listing::default()], self.fold())?, Vec::new());
        while let Some(group) = groups.next()? {
            struck.extend(keys.take(&group.key));
        }
        Ok(struck)
    }

    fn sides(&self) -> [(&Side, &View); 2] {
        [(&self.checker.source, &self.plan.source), (&self.checker.target, &self.plan.target)]
    }
}

fn may_lose_rows(view: &View) -> bool {
    let mut keys = view.fields.iter().enumerate().take(view.key_len);
    !view.table.partitions.is_empty()
        || view.avoids_indexes
        || keys.any(|(at, field)| view.column(at).kind != Some(field.kind) || !field.leniency.is_strict())
}
