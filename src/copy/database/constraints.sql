-- What the tables among the OIDs $2 get after their rows. A partitioned table comes before its partitions, which
-- inherit from it.
SELECT coalesce(pg_partition_root(owner)::oid, owner)::bigint AS root, stage, statement,
    coalesce(pg_partition_root(parent)::oid, parent)::bigint AS parent
FROM (
    SELECT conrelid AS owner, CASE contype WHEN 'f' THEN 'foreign_key' WHEN 'c' THEN 'check' ELSE 'index' END AS stage,
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid)) AS statement,
        nullif(confrelid, 0) AS parent, coalesce(nullif(conindid, 0), oid) AS age
    FROM pg_constraint
    WHERE conrelid = ANY ($2) AND contype IN ('p', 'u', 'x', 'c', 'f') AND conparentid = 0
        AND (conislocal OR NOT (SELECT relispartition FROM pg_class WHERE oid = conrelid))
    UNION ALL
    SELECT i.indrelid, 'index', replace(pg_get_indexdef(i.indexrelid), ' ON ONLY ', ' ON '), NULL, i.indexrelid
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = ANY ($2) AND i.indisvalid AND NOT c.relispartition
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = i.indrelid AND conindid = c.oid AND contype <> 'f')
    UNION ALL
    SELECT inhrelid, 'inheritance', format('ALTER TABLE %s INHERIT %s', inhrelid::regclass, inhparent::regclass), NULL,
        inhseqno::oid
    FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhrelid = ANY ($2) AND inhparent = ANY ($2) AND NOT relispartition
    UNION ALL
    -- A sequence that the target had before is not taken over.
    SELECT refobjid, 'ownership', format('ALTER SEQUENCE %s OWNED BY %s.%I', objid::regclass, refobjid::regclass, attname),
        objid, objid
    FROM pg_depend
    JOIN pg_sequence ON seqrelid = objid
    JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE classid = 'pg_class'::regclass AND deptype = 'a' AND refobjid = ANY ($2)
) parts
ORDER BY (SELECT count(*) FROM pg_partition_ancestors(owner)), age, statement
