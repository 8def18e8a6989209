-- As rowproof wrote it at commit a8a4302, on MariaDB 10.11.
CREATE DATABASE `__tencentdb__`; USE `__tencentdb__`;
CREATE TABLE `checksums` (
  `run_id` varchar(40) NOT NULL,
  `db` varchar(64) NOT NULL,
  `tbl` varchar(64) NOT NULL,
  `attempt` bigint(20) NOT NULL,
  `chunk` bigint(20) NOT NULL,
  `chunk_index` varchar(64) DEFAULT NULL,
  `chunk_partition` varchar(64) DEFAULT NULL,
  `lower_boundary` text DEFAULT NULL,
  `upper_boundary` text DEFAULT NULL,
  `source_crc` char(16) NOT NULL,
  `source_cnt` bigint(20) NOT NULL,
  `target_crc` char(16) DEFAULT NULL,
  `target_cnt` bigint(20) DEFAULT NULL,
  `hot_rows` bigint(20) DEFAULT NULL,
  `verdict` varchar(16) DEFAULT NULL,
  `hashing` varchar(40) NOT NULL,
  `look` bigint(20) NOT NULL,
  `ts` datetime NOT NULL,
  PRIMARY KEY (`db`,`tbl`,`attempt`,`chunk`),
  KEY `run` (`run_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='rowproof format 1';
INSERT INTO `checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',1798518441004967,1,'PRIMARY',NULL,NULL,'2','7c269f3edb50f5a4',2,'1e304fc6c5dcf38c',2,0,'inconsistent','server xor 3610170029',3,'2026-12-29 04:27:21');
INSERT INTO `checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',1798518441004967,2,'PRIMARY',NULL,'2',NULL,'4d61f3ea50c68a5e',1,'4d61f3ea50c68a5e',1,0,'consistent','server xor 3610170029',2,'2026-12-29 04:27:21');
CREATE TABLE `table_checksums` (
  `run_id` varchar(40) NOT NULL,
  `db` varchar(64) NOT NULL,
  `tbl` varchar(64) NOT NULL,
  `attempt` bigint(20) NOT NULL,
  `scope` varchar(40) DEFAULT NULL,
  `chunks` bigint(20) DEFAULT NULL,
  `source_crc` char(16) DEFAULT NULL,
  `source_cnt` bigint(20) DEFAULT NULL,
  `target_crc` char(16) DEFAULT NULL,
  `target_cnt` bigint(20) DEFAULT NULL,
  `verdict` varchar(16) DEFAULT NULL,
  `reason` text DEFAULT NULL,
  `ts` datetime NOT NULL,
  PRIMARY KEY (`run_id`,`db`,`tbl`,`attempt`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='rowproof format 1';
INSERT INTO `table_checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',0,'full',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2026-12-29 04:27:21');
INSERT INTO `table_checksums` VALUES ('01MB00V0KMH47J06D4MFR5EDDF','shop','t',1798518441004967,NULL,2,'31476cd48b967ffa',3,'5351bc2c951a79d2',3,'inconsistent',NULL,'2026-12-29 04:27:21');
CREATE TABLE `heartbeats` (
  `writer` bigint(20) NOT NULL,
  `beat` bigint(20) NOT NULL,
  `ts` datetime NOT NULL,
  PRIMARY KEY (`writer`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='rowproof format 1';
INSERT INTO `heartbeats` VALUES (1382269571587743729,1,'2026-12-29 04:27:20');
