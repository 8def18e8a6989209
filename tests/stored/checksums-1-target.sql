-- As rowproof wrote it at commit a8a4302, on MariaDB 10.11.
USE `__tencentdb__`;
CREATE TABLE `target_checksums` (
  `run_id` varchar(40) NOT NULL,
  `db` varchar(64) NOT NULL,
  `tbl` varchar(64) NOT NULL,
  `attempt` bigint(20) NOT NULL,
  `chunk` bigint(20) NOT NULL,
  `chunk_index` varchar(64) DEFAULT NULL,
  `chunk_partition` varchar(64) DEFAULT NULL,
  `lower_boundary` text DEFAULT NULL,
  `upper_boundary` text DEFAULT NULL,
  `target_crc` char(16) NOT NULL,
  `target_cnt` bigint(20) NOT NULL,
  `ts` datetime NOT NULL,
  PRIMARY KEY (`db`,`tbl`,`attempt`,`chunk`),
  KEY `run` (`run_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='rowproof format 1';
INSERT INTO `target_checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',1798518441004967,1,'PRIMARY',NULL,NULL,'2','1e304fc6c5dcf38c',2,'2026-12-29 04:27:21');
INSERT INTO `target_checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',1798518441004967,2,'PRIMARY',NULL,'2',NULL,'4d61f3ea50c68a5e',1,'2026-12-29 04:27:21');
