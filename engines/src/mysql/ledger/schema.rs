//! The checksum tables, format 1. They hold only integers and UTF-8 text, which any replication task can carry.

use proto::LEDGER_DATABASE;

pub const CHECKSUMS: &str = "checksums";
pub const TABLE_CHECKSUMS: &str = "table_checksums";
pub const HEARTBEATS: &str = "heartbeats";
pub const TARGET_CHECKSUMS: &str = "target_checksums";
pub const DIFFS: &str = "diffs";

/// The tables on the source, whose rows go through the binlog.
pub const LOGGED: [&str; 3] = [CHECKSUMS, TABLE_CHECKSUMS, HEARTBEATS];

/// Each table's comment. A table without it is another tool's, or a later rowproof's.
pub const FORMAT: &str = "rowproof format 1";

const ATTEMPT: &str =
    "run_id VARCHAR(40) NOT NULL, db VARCHAR(64) NOT NULL, tbl VARCHAR(64) NOT NULL, attempt BIGINT NOT NULL";
const CHUNK: &str = "chunk BIGINT NOT NULL, chunk_index VARCHAR(64) NULL, chunk_partition VARCHAR(64) NULL, \
    lower_boundary TEXT NULL, upper_boundary TEXT NULL";
const CHUNK_KEYS: &str = "ts DATETIME NOT NULL, PRIMARY KEY (db, tbl, attempt, chunk), KEY run (run_id)";

pub fn qualified(table: &str) -> String {
    format!("`{LEDGER_DATABASE}`.`{table}`")
}

/// To be run with the ledger's database as the default, so that filters treat it as they treat the rows.
pub fn create(table: &str) -> String {
    let columns = match table {
        CHECKSUMS => format!(
            "{ATTEMPT}, {CHUNK}, source_crc CHAR(16) NOT NULL, source_cnt BIGINT NOT NULL, target_crc CHAR(16) NULL, \
             target_cnt BIGINT NULL, hot_rows BIGINT NULL, verdict VARCHAR(16) NULL, hashing VARCHAR(40) NOT NULL, \
             look BIGINT NOT NULL, {CHUNK_KEYS}"
        ),
        TARGET_CHECKSUMS => {
            format!("{ATTEMPT}, {CHUNK}, target_crc CHAR(16) NOT NULL, target_cnt BIGINT NOT NULL, {CHUNK_KEYS}")
        }
        TABLE_CHECKSUMS => format!(
            "{ATTEMPT}, scope VARCHAR(40) NULL, chunks BIGINT NULL, source_crc CHAR(16) NULL, source_cnt BIGINT NULL, \
             target_crc CHAR(16) NULL, target_cnt BIGINT NULL, verdict VARCHAR(16) NULL, reason TEXT NULL, \
             ts DATETIME NOT NULL, PRIMARY KEY (run_id, db, tbl, attempt)"
        ),
        _ => "writer BIGINT NOT NULL, beat BIGINT NOT NULL, ts DATETIME NOT NULL, PRIMARY KEY (writer)".to_owned(),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS `{table}` ({columns}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin \
         COMMENT='{FORMAT}'"
    )
}

/// INVOKER, because a view whose definer is gone breaks mysqldump.
pub fn create_diffs() -> String {
    let (diffs, checksums) = (qualified(DIFFS), qualified(CHECKSUMS));
    format!(
        "CREATE OR REPLACE SQL SECURITY INVOKER VIEW {diffs} AS SELECT c.* FROM {checksums} c \
         WHERE NOT c.verdict <=> 'consistent' \
         AND c.attempt = (SELECT MAX(l.attempt) FROM {checksums} l WHERE l.db = c.db AND l.tbl = c.tbl)"
    )
}
