//! Sets of transactions, in MySQL's and MariaDB's notation.

use std::collections::BTreeMap;

/// Inclusive ranges of transaction numbers by origin: MySQL's `uuid` or `uuid:tag`, or a MariaDB domain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GtidSet(pub BTreeMap<String, Vec<(u64, u64)>>);

impl GtidSet {
    /// Reads `gtid_executed`, `gtid_owned` or a MariaDB position; `None` if it is none of these.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, parts)) = item.split_once(':') else {
                // MariaDB applies each domain in order, so its last transaction stands for all before it.
                let (domain, _server, last) = item
                    .split_once('-')
                    .and_then(|(d, rest)| rest.split_once('-').map(|(server, last)| (d, server, last)))?;
                set.0.insert(domain.to_owned(), vec![(1, last.parse().ok()?)]);
                continue;
            };
            let mut origin = uuid.to_lowercase();
            for part in parts.split(':') {
                let part = part.split('#').next()?;
                if part.starts_with(|c: char| c.is_ascii_digit()) {
                    let (first, last) = part.split_once('-').unwrap_or((part, part));
                    set.0.entry(origin.clone()).or_default().push((first.parse().ok()?, last.parse().ok()?));
                } else {
                    origin = format!("{}:{part}", uuid.to_lowercase());
                }
            }
        }
        set.0.values_mut().for_each(|ranges| ranges.sort_unstable());
        Some(set)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (origin, ranges) in &self.0 {
            let cuts = other.0.get(origin).map_or(&[][..], Vec::as_slice);
            let mut kept = Vec::new();
            for &(mut first, last) in ranges {
                let overlapping = &cuts[cuts.partition_point(|cut| cut.1 < first)..];
                for &(cut_first, cut_last) in overlapping.iter().take_while(|cut| cut.0 <= last) {
                    if cut_first > first {
                        kept.push((first, cut_first - 1));
                    }
                    first = first.max(cut_last.saturating_add(1));
                }
                if first <= last {
                    kept.push((first, last));
                }
            }
            if !kept.is_empty() {
                rest.0.insert(origin.clone(), kept);
            }
        }
        rest
    }

    pub fn common(&self, other: &Self) -> Self {
        self.minus(&self.minus(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> GtidSet {
        GtidSet::parse(text).unwrap()
    }

    #[test]
    fn a_hole_is_not_covered() {
        assert_eq!(set("a:1-10,\nb:1-3").minus(&set("A:1-4:6-12,b:1-3")), set("a:5"));
        assert_eq!(set("a:1-3:tag:1-2").minus(&set("a:1-9")), set("a:tag:1-2"));
        assert_eq!(set("a:7#12:9#13").common(&set("a:1-8")), set("a:7"));
    }

    #[test]
    fn every_mariadb_domain_counts() {
        assert!(set("0-1-50,7-1-3").minus(&set("0-2-60,7-1-3")).is_empty());
        assert!(!set("0-1-50,7-1-3").minus(&set("0-1-60")).is_empty());
        assert_eq!(GtidSet::parse("nonsense"), None);
    }
}
