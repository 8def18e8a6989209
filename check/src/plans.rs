//! Each table's current plan, which is also the one that the follower decodes its changes by.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use proto::{Plan, Position, TableName, lock};
use replayer::Follower;

pub struct Plans {
    current: Mutex<HashMap<TableName, Arc<Plan>>>,
    follower: Option<Arc<Follower>>,
}

impl Plans {
    pub fn new(follower: Option<Arc<Follower>>) -> Self {
        Self { current: Mutex::default(), follower }
    }

    pub fn get(&self, table: &TableName) -> Option<Arc<Plan>> {
        lock(&self.current).get(table).cloned()
    }

    pub fn adopt(&self, plan: &Arc<Plan>, planned_at: Position) {
        lock(&self.current).insert(plan.name().clone(), plan.clone());
        self.follower.iter().for_each(|follower| follower.follow(&plan.source, planned_at));
    }

    pub fn forget(&self, table: &TableName) {
        lock(&self.current).remove(table);
        self.follower.iter().for_each(|follower| follower.unfollow(table));
    }
}
