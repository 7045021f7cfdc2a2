-- A schema with what real ones gather. The tests load what pg_dump makes of it.
CREATE SCHEMA sales AUTHORIZATION clerk;
CREATE TYPE tier AS ENUM ('plain', 'gold');
CREATE DOMAIN amount AS numeric(8, 2) CHECK (VALUE >= 0);
CREATE FUNCTION trimmed(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT btrim($1)';
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no; never'; END $$;
CREATE FUNCTION no_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN END $$;
CREATE TABLE customer (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    tier tier,
    shouted text GENERATED ALWAYS AS (upper(name)) STORED
);
CREATE INDEX customer_name ON customer (trimmed(name));
CREATE INDEX customer_tier ON customer (tier);
ALTER INDEX customer_name ALTER COLUMN 1 SET STATISTICS 500;
ALTER TABLE customer CLUSTER ON customer_tier, OWNER TO clerk;
COMMENT ON INDEX customer_tier IS 'the clerk''s; café';
CREATE TRIGGER frozen BEFORE INSERT ON customer FOR EACH ROW EXECUTE FUNCTION refuse();
CREATE TABLE sales.sale (
    id serial, day date, customer int REFERENCES customer, paid amount, PRIMARY KEY (id, day)
) PARTITION BY RANGE (day);
CREATE TABLE sales.early PARTITION OF sales.sale FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
CREATE TABLE sales.late PARTITION OF sales.sale DEFAULT;
CREATE INDEX sale_customer ON sales.sale (customer);
CREATE UNIQUE INDEX sale_day ON sales.sale (day, customer);
CREATE TABLE refund (day date, customer int, FOREIGN KEY (day, customer) REFERENCES sales.sale (day, customer));
CREATE TABLE old_refund () INHERITS (refund);
CREATE RULE twice AS ON UPDATE TO refund DO ALSO (NOTIFY one; NOTIFY two);
CREATE STATISTICS sale_stats ON day, customer FROM sales.late;
CREATE VIEW spent AS
    SELECT c.id, c.name, sum(paid) AS paid FROM customer c JOIN sales.sale s ON s.customer = c.id GROUP BY c.id;
CREATE MATERIALIZED VIEW totals AS SELECT * FROM spent;
CREATE UNIQUE INDEX totals_id ON totals (id);
CREATE MATERIALIZED VIEW best AS SELECT name FROM totals ORDER BY paid DESC LIMIT 1;
ALTER TABLE customer ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON customer TO clerk USING (name = current_user);
COMMENT ON POLICY own ON customer IS 'their own';
GRANT SELECT (name) ON customer TO clerk;
REVOKE ALL ON FUNCTION refuse FROM PUBLIC;
ALTER DEFAULT PRIVILEGES FOR ROLE clerk GRANT SELECT ON TABLES TO PUBLIC;
ALTER TABLE customer REPLICA IDENTITY FULL;
CREATE PUBLICATION news FOR TABLE customer;
CREATE EVENT TRIGGER watch ON ddl_command_start EXECUTE FUNCTION no_ddl();
