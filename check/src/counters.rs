//! Counters on the target that would hand out a value which is in use.

use engines::CatalogRequest;
use proto::{Counter, Index, Plan, Result, StructureDiff};

use crate::{Checker, Job};

/// A larger table is not scanned for the greatest value of a column that no index begins with.
const MOST_ROWS_SCANNED: u64 = 1_000_000;

impl Checker {
    /// With `lacks_rows`, the source's values count too, as a repair will bring them.
    pub(crate) async fn collisions(&self, job: &Job, plan: &Plan, lacks_rows: bool) -> Result<Vec<StructureDiff>> {
        let mut diffs = Vec::new();
        for counter in plan.target.table.counters.iter().filter(|_| self.settings.structure) {
            let _turn = self.inquiries.acquire().await;
            let greatest = self.greatest_in_use(job, plan, counter, lacks_rows).await?;
            let Some(greatest) = greatest.filter(|greatest| *greatest >= counter.next) else { continue };
            // The counter is read again after the value, so that rows inserted meanwhile prove nothing.
            let request = CatalogRequest { wants_database: &|_| true, only: Some(&job.target_name), structure: false };
            let counters = self.link.target.catalog(request).await?.tables.into_iter().flat_map(|table| table.counters);
            let column = &plan.target.table.columns[counter.column].name;
            for now in counters.filter(|now| now.column == counter.column && now.next <= greatest) {
                diffs.push(StructureDiff {
                    kind: counter.kind().into(),
                    name: column.clone(),
                    source: Some(format!("values up to {greatest} are in use")),
                    target: Some(format!("the next value is {}", now.next)),
                    waived: self.selection.waives(&job.name, counter.kind(), column),
                    advance: now.advance(greatest, plan.twin(counter)),
                });
            }
        }
        Ok(diffs)
    }

    async fn greatest_in_use(
        &self,
        job: &Job,
        plan: &Plan,
        counter: &Counter,
        lacks_rows: bool,
    ) -> Result<Option<i128>> {
        let table = &plan.target.table;
        let field = plan.target.fields.iter().position(|field| field.column == counter.column);
        if let Some(twin) = plan.twin(counter).filter(|_| counter.is_sequence) {
            let leads = |index: &Index| index.walkable && index.parts[0].column == Some(counter.column);
            let is_costly = table.estimated_rows > MOST_ROWS_SCANNED && !table.indexes.iter().any(leads);
            // A value beyond both counters, such as a placeholder's, is as much in the source's way.
            if counter.next >= twin.next || is_costly {
                return Ok(Some(twin.next - 1));
            }
        }
        let greatest = self.link.target.greatest(&job.target_name, &table.columns[counter.column].name).await?;
        Ok(match field.filter(|_| lacks_rows) {
            Some(field) => greatest.max(self.link.source.greatest(&job.name, &plan.source.column(field).name).await?),
            None => greatest,
        })
    }
}
