-- What a step might name as a table, and is none. A partition comes with the table that it is part of.
SELECT n.nspname AS schema, c.relname AS name, c.relkind = 'f' AS is_foreign,
    CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid::bigint END AS root
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE (c.relkind IN ('v', 'm', 'f') OR c.relispartition AND c.relkind IN ('r', 'p'))
    AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
