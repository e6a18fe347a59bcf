-- Records as version 1 wrote them. Never regenerate this file.
BEGIN TRANSACTION;
CREATE TABLE audit (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
        old TEXT NOT NULL, new TEXT NOT NULL, why TEXT NOT NULL, hash TEXT NOT NULL
    );
INSERT INTO "audit" VALUES(1,1800000000.0,'technician','recipe_changed','{"recipe.id": "a"}','{"recipe.id": "b"}','next order','5593ed0eab5b0053c2bb7e7f292ac81ca23c49c2932d839f17a99785312e704c');
INSERT INTO "audit" VALUES(2,1800000000.0,'operator','batch_sealed','"between-batches-20270115-1"','{"id": 1, "name": "between-batches-20270115-1", "is_named": 0, "started": 1800000000.0, "started_by": "pillgate", "ended": 1800000000.0, "ended_by": "operator", "first_tablet": 1, "tablets": 0, "counts": {}, "plc_counts": {}, "tablets_hash": "", "events_hash": ""}','','f76d7df57f4cab71343d3c1376274470d505a2c4edfd557bc8b6d1f7b5b970d4');
INSERT INTO "audit" VALUES(3,1800000000.0,'operator','batch_started','null','"A"','','192bf64750a977d5459472cc11cafff3441f7a667972f6656b828faaf9eca491');
INSERT INTO "audit" VALUES(4,1800000009.0,'operator','batch_sealed','"A"','{"id": 2, "name": "A", "is_named": 1, "started": 1800000000.0, "started_by": "operator", "ended": 1800000009.0, "ended_by": "operator", "first_tablet": 1, "tablets": 9, "counts": {"good": 6, "defect": 3}, "plc_counts": {"opened": 5, "dropped": 1, "sensed": 0}, "tablets_hash": "44efb916c266cda3e83b8ed3c7709e11d651985d21c4e915c1cd9d2449f2afb6", "events_hash": "3bb6db128fe1887f9287687cbe1f192a760b9f839e08e5b1aaae82f9a61eeb6d"}','','57555d733791d431cec74cec1c1bdcd5cec971b8f2fc5bf3cda137f1e14dc78b');
INSERT INTO "audit" VALUES(5,1800000010.0,'operator','batch_sealed','"between-batches-20270115-3"','{"id": 3, "name": "between-batches-20270115-3", "is_named": 0, "started": 1800000009.0, "started_by": "operator", "ended": 1800000010.0, "ended_by": "operator", "first_tablet": 10, "tablets": 0, "counts": {}, "plc_counts": {}, "tablets_hash": "", "events_hash": ""}','','876972aa4725969c99ff155f1ed51efc499588c7ef9d507b67bb60ff49ae7683');
INSERT INTO "audit" VALUES(6,1800000010.0,'operator','batch_started','null','"B"','','ee0a0c9a5c251bff85f893df6f2c593d3661c4a2b3814f1978e140cfd4f2ffd2');
CREATE TABLE batches (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, is_named INTEGER NOT NULL,
        started REAL NOT NULL, started_by TEXT NOT NULL, ended REAL, ended_by TEXT,
        first_tablet INTEGER NOT NULL, tablets INTEGER NOT NULL, counts TEXT NOT NULL,
        plc_counts TEXT NOT NULL, tablets_hash TEXT NOT NULL, events_hash TEXT NOT NULL
    );
INSERT INTO "batches" VALUES(1,'between-batches-20270115-1',0,1800000000.0,'pillgate',1800000000.0,'operator',1,0,'{}','{}','','');
INSERT INTO "batches" VALUES(2,'A',1,1800000000.0,'operator',1800000009.0,'operator',1,9,'{"good": 6, "defect": 3}','{"opened": 5, "dropped": 1, "sensed": 0}','44efb916c266cda3e83b8ed3c7709e11d651985d21c4e915c1cd9d2449f2afb6','3bb6db128fe1887f9287687cbe1f192a760b9f839e08e5b1aaae82f9a61eeb6d');
INSERT INTO "batches" VALUES(3,'between-batches-20270115-3',0,1800000009.0,'operator',1800000010.0,'operator',10,0,'{}','{}','','');
INSERT INTO "batches" VALUES(4,'B',1,1800000010.0,'operator',NULL,NULL,10,2,'{"good": 2}','{}','a81c104bd40c4f7ec8fd1dd1ec9a3c2d2e4eb5d0b23610b9794aa4996cedae17','');
CREATE TABLE events (
        id INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches, time REAL NOT NULL,
        kind TEXT NOT NULL, detail TEXT NOT NULL
    );
INSERT INTO "events" VALUES(1,2,1800000001.0,'unseen_belt','{"from_mm": 1.0, "to_mm": 11.0}');
CREATE TABLE setups (
        id INTEGER PRIMARY KEY, recipe TEXT NOT NULL, calibration TEXT NOT NULL, engine TEXT NOT NULL,
        mm_per_px REAL NOT NULL, UNIQUE (recipe, calibration, engine, mm_per_px)
    );
INSERT INTO "setups" VALUES(1,'123e45678901','cafe00000000','openvino-f32',0.06);
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "state" VALUES('plc','[1, 5, 1, 0]');
INSERT INTO "state" VALUES('audit','[6, "ee0a0c9a5c251bff85f893df6f2c593d3661c4a2b3814f1978e140cfd4f2ffd2"]');
INSERT INTO "state" VALUES('run','{"id": "first", "written": 17, "alive": 1800000001.0, "has_stopped": false}');
CREATE TABLE tablets (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, lane INTEGER NOT NULL, position_mm REAL, part INTEGER,
        score REAL, stage1_score REAL, verifier_score REAL, verdict TEXT NOT NULL, reason TEXT NOT NULL,
        latency_ms REAL, challenge INTEGER, setup INTEGER NOT NULL REFERENCES setups, link INTEGER NOT NULL
    );
INSERT INTO "tablets" VALUES(1,1800000001.0,0,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,229419074);
INSERT INTO "tablets" VALUES(2,1800000001.0,1,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,153376420);
INSERT INTO "tablets" VALUES(3,1800000001.0,0,10.0,NULL,2.0,2.0,NULL,'reject','defect',40.5,NULL,1,1746293);
INSERT INTO "tablets" VALUES(4,1800000001.0,0,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,81127213);
INSERT INTO "tablets" VALUES(5,1800000001.0,1,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,218582881);
INSERT INTO "tablets" VALUES(6,1800000001.0,0,10.0,NULL,2.0,2.0,NULL,'reject','defect',40.5,NULL,1,197458661);
INSERT INTO "tablets" VALUES(7,1800000001.0,0,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,92767917);
INSERT INTO "tablets" VALUES(8,1800000001.0,1,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,183222148);
INSERT INTO "tablets" VALUES(9,1800000001.0,0,10.0,NULL,2.0,2.0,NULL,'reject','defect',40.5,NULL,1,72285073);
INSERT INTO "tablets" VALUES(10,1800000001.0,0,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,90222333);
INSERT INTO "tablets" VALUES(11,1800000001.0,0,10.0,NULL,0.5,0.5,NULL,'pass','good',40.5,NULL,1,176275716);
CREATE INDEX events_by_batch ON events (batch);
COMMIT;
PRAGMA user_version = 1;
