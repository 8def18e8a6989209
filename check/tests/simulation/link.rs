//! The in-memory engine's log, fence and stored records. Commit N, from 1, has the offset N.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use engines::{
    Applied, Attempt, Backflow, Basis, Batch, ChangeLog, Clock, Database, Detail, ImageHasher, Interests, Link,
    LogReader, Origin, Progress, Records, Replica, Resume,
};
use proto::{
    Affected, Cell, Change, ChunkResult, ErrorKind, Event, Point, Position, Result, RowHasher, TableName, View, lock,
};
use rowproof_check::{Connect, Settings};

use crate::network::{Line, Network};
use crate::server::{Server, key, table_name, values};
use crate::world::{Commit, Images, Logged, Row};

fn at(count: usize) -> Position {
    Position { file: 1, offset: count as u64 }
}

/// Leads to the source and one target.
pub struct Route(pub Arc<Network>, pub usize);

#[async_trait]
impl Connect for Route {
    async fn link(&self, _: &Settings) -> Result<Link> {
        let (line, lacking) = (self.0.line(), || ErrorKind::Setup.because("there is none"));
        let target = &line.world().targets[self.1];
        if target.is_dead {
            return Err(ErrorKind::Transient.because("target: it does not answer"));
        }
        let servers = [None, Some(self.1)].map(|side| Arc::new(Server::new(&line, side)));
        let roles = [servers[0].role().await?, servers[1].role().await?];
        let ([source, to], fence) = (servers, Arc::new(Fence(line.clone(), self.1)) as Arc<dyn Replica>);
        Ok(Link {
            source,
            target: to,
            roles,
            clock: Ok(Arc::new(line.clone())),
            log: if line.world().images == Images::None { Err(lacking()) } else { Ok(Arc::new(line.clone())) },
            replica: target.has_fence.then_some(fence).ok_or_else(lacking),
            leads: Vec::new(),
            backflow: Backflow::No,
            ledger: Err(lacking()),
            relay: Err(lacking()),
            same_server: false,
        })
    }
}

pub fn origin(line: Line, records: &Arc<Shelf>) -> Origin {
    let database = Arc::new(Server::new(&line, None));
    Origin { database, clock: Arc::new(line.clone()), log: Arc::new(line), records: records.clone() }
}

#[async_trait]
impl Clock for Line {
    async fn barrier(&self) -> Result<Point> {
        let count = self.world().logged(self.call(7).await?);
        self.network.until(self.world().commits[..count].last().map_or(0, |last| last.visible_at)).await;
        Ok(Point { position: at(count), ..Point::default() })
    }

    async fn end(&self) -> Result<Position> {
        Ok(at(self.world().logged(self.call(8).await?)))
    }
}

/// The commits that a reader from there gets: those after a count, less some. `gtids` lists the applied ones.
fn place(line: &Line, from: &Resume, now: u64) -> Result<(usize, Vec<usize>)> {
    let (world, applied) =
        (line.world(), from.gtids.split_terminator(',').map(|at| at.parse().unwrap()).collect::<Vec<_>>());
    let (server, count) = match from.bookmark.split_once(' ') {
        Some((server, count)) => (server.parse().unwrap(), count.parse().unwrap()),
        None => (line.is_after_failover, (0..).find(|at| !applied.contains(at)).unwrap()),
    };
    if server != line.is_after_failover || (now >= world.purged_at && count < world.logged(world.purged_at)) {
        return Err(ErrorKind::Gap.because("source: that part of its log is gone"));
    }
    Ok((count, applied))
}

#[async_trait]
impl ChangeLog for Line {
    async fn read(&self, from: Option<&Resume>, interests: Interests) -> Result<Box<dyn LogReader>> {
        let now = self.call(9).await?;
        let (next, skipped) = from.map_or(Ok((self.world().logged(now), Vec::new())), |from| place(self, from, now))?;
        Ok(Box::new(Reader { line: self.clone(), interests, next, skipped, is_first: true }))
    }

    async fn locate(&self, from: &Resume) -> Result<Position> {
        Ok(at(place(self, from, self.call(10).await?)?.0))
    }

    fn image_hasher(&self, view: &View) -> Option<ImageHasher> {
        // Now and then a hasher that is wrong, which may cost only time.
        let salt = view.hashing.salt + u32::from(self.world().commits.len().is_multiple_of(11));
        Some(Arc::new(move |cells: &[Cell]| {
            let values: Option<Vec<_>> =
                cells.iter().map(|cell| if let Cell::Value(value) = cell { Some(value) } else { None }).collect();
            Some(RowHasher::hash(values.filter(|values| values.len() == 3)?, salt))
        }))
    }
}

struct Reader {
    line: Line,
    interests: Interests,
    next: usize,
    skipped: Vec<usize>,
    is_first: bool,
}

impl Reader {
    fn event(&self, Commit { old, new, logged, .. }: Commit) -> Option<Event> {
        let (world, table) = (self.line.world(), Affected::Tables(vec![table_name()]));
        match logged {
            Logged::Ddl => return Some(Event::Schema(table)),
            Logged::Opaque => return Some(Event::Opaque(table, "a statement")),
            Logged::Rows => {}
        }
        let (_, detail) = (self.interests)(&table_name())?;
        let (is_minimal, [before, after]) =
            (world.images == Images::Minimal, [old, new].map(|row| row.map(|row| values(world.keys, &row))));
        let is_kept = |at: usize| {
            is_minimal && at > 0 && before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| a[at] == b[at])
        };
        let cells = |row: &Option<Vec<_>>, wanted: Detail, is_lost: bool| {
            let cell = |(at, value)| match at {
                _ if is_kept(at) => Cell::Kept,
                1.. if is_lost => Cell::Unknown,
                _ => Cell::Value(value),
            };
            row.iter().filter(|_| detail >= wanted).flatten().cloned().enumerate().map(cell).collect()
        };
        let key = |row: Option<Row>| row.map(|row| key(world.keys, &row));
        let (cells, before) = (cells(&after, Detail::Rows, false), cells(&before, Detail::Images, is_minimal));
        Some(Event::Rows(table_name(), vec![Change { old: key(old), new: key(new), cells, before }]))
    }
}

#[async_trait]
impl LogReader for Reader {
    async fn next(&mut self) -> Result<Batch> {
        let (network, world) = (&self.line.network, self.line.world());
        if !std::mem::take(&mut self.is_first) {
            network
                .until(world.commits.get(self.next).map_or(u64::MAX, |next| next.logged_at).min(network.now() + 2000))
                .await;
        }
        let now = self.line.call(11).await?;
        place(&self.line, &Resume { bookmark: self.bookmark(), gtids: String::new() }, now)?;
        let commits = (self.next..world.logged(now)).filter(|count| !self.skipped.contains(count));
        let events = commits.filter_map(|count| Some((at(count + 1), self.event(world.commits[count])?))).collect();
        self.next = world.logged(now);
        Ok(Batch { events, position: at(self.next), bookmark: self.bookmark() })
    }

    fn bookmark(&self) -> String {
        format!("{} {}", self.line.is_after_failover, self.next)
    }
}

struct Fence(Line, usize);

#[async_trait]
impl Replica for Fence {
    fn basis(&self) -> Basis {
        Basis::Proved(String::new())
    }

    async fn progress(&self, point: &Point) -> Result<Progress> {
        let has_passed =
            self.0.world().targets[self.1].passes(point.position.offset as usize) <= self.0.call(12).await?;
        Ok(if has_passed { Progress::Applied } else { Progress::Behind(None) })
    }

    async fn applied(&self) -> Result<Option<Applied>> {
        let (target, now) = (&self.0.world().targets[self.1], self.0.call(13).await?);
        let applied = target.applied_at.iter().enumerate().filter(|(_, time)| **time <= now);
        let pending = Resume { bookmark: String::new(), gtids: applied.map(|(at, _)| format!("{at},")).collect() };
        let stop = target.stop.filter(|stop| stop.0 <= now);
        Ok(Some(Applied {
            name: String::new(),
            pending,
            is_still: stop.is_some(),
            has_failed: stop.is_some_and(|stop| stop.1),
        }))
    }
}

/// Holds one agent's run.
#[derive(Default)]
pub struct Shelf(Mutex<BTreeMap<(TableName, u64), String>>);

#[async_trait]
impl Records for Shelf {
    async fn begin(&self, _: &str, _: &str, _: &[TableName]) -> Result<()> {
        lock(&self.0).clear();
        Ok(())
    }

    async fn put(&self, _: &str, table: &TableName, number: u64, text: &str) -> Result<()> {
        lock(&self.0).insert((table.clone(), number), text.to_owned());
        Ok(())
    }

    async fn put_chunk(&self, attempt: &Attempt, _: &View, chunk: &ChunkResult, text: &str) -> Result<()> {
        self.put(&attempt.run, &attempt.table, chunk.number, text).await
    }

    async fn latest_run(&self) -> Result<Option<String>> {
        Ok(Some("RUN".into()))
    }

    async fn get(&self, _: &str, table: &TableName) -> Result<Vec<(u64, String)>> {
        Ok(lock(&self.0).iter().filter(|(key, _)| key.0 == *table).map(|(key, text)| (key.1, text.clone())).collect())
    }
}
