-- Every foreign key, between whole tables. Where an end is a partition, the leaves under that come with it.
SELECT coalesce(pg_partition_root(f.confrelid)::oid, f.confrelid)::bigint AS parent,
    coalesce(pg_partition_root(f.conrelid)::oid, f.conrelid)::bigint AS child,
    ARRAY(SELECT relid::oid::bigint FROM pg_partition_tree(f.confrelid)
        WHERE isleaf AND pg_partition_root(f.confrelid) <> f.confrelid) AS parent_leaves,
    ARRAY(SELECT relid::oid::bigint FROM pg_partition_tree(f.conrelid)
        WHERE isleaf AND pg_partition_root(f.conrelid) <> f.conrelid) AS child_leaves,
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
