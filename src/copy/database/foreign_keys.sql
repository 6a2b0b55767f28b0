-- Every foreign key. That of a partition counts for its whole table.
SELECT coalesce(pg_partition_root(f.confrelid)::oid, f.confrelid)::bigint AS parent,
    coalesce(pg_partition_root(f.conrelid)::oid, f.conrelid)::bigint AS child,
    f.confupdtype IN ('c', 'n', 'd') AS acts_on_update,
    (
        SELECT json_agg(json_build_array(p.attname, c.attname) ORDER BY p.attname)
        FROM unnest(f.confkey, f.conkey) k (parent, child)
        JOIN pg_attribute p ON p.attrelid = f.confrelid AND p.attnum = k.parent
        JOIN pg_attribute c ON c.attrelid = f.conrelid AND c.attnum = k.child
    ) AS pairs
FROM pg_constraint f
WHERE f.contype = 'f' AND f.conparentid = 0
ORDER BY f.conname, f.oid
