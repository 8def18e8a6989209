//! MongoDB to MongoDB. A server takes seconds to start, so each test takes its servers through several scenarios.

mod at_rest;
mod damage;
mod expiry;
mod guards;
mod live;
mod scope;
mod sharded;
mod watching;

use mongodb::bson::doc;
use testkit::mongodb::Mongo;

use crate::rows::cases::Side;
use crate::support::Rowproof;

const AT_REST: [&str; 2] = ["--rechecks=0", "--fence=none"];

fn between(source: &Mongo, target: &Mongo) -> Rowproof {
    Rowproof::between(source.url(), target.url())
}

impl Side for Mongo {
    fn url(&self) -> String {
        self.url()
    }

    async fn load(&self, statements: &[String]) {
        self.run("c", doc! { "dropDatabase": 1 }).await;
        for statement in statements {
            self.run_json("c", statement).await;
        }
    }

    async fn repair(&self, rowproof: &Rowproof, script: &str) {
        rowproof.run(&["repair", "--apply", script]).await.exits(0);
    }

    async fn query(&self, query: &str) -> Vec<Vec<String>> {
        vec![vec![self.run_json("c", query).await.to_string()]]
    }
}
