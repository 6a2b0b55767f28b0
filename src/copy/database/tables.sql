-- Every table of the database with its columns and keys. A partitioned table stands for its partitions.
WITH RECURSIVE domains (type, base, modifier) AS (
    SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd'
    UNION ALL
    SELECT d.type, t.typbasetype, greatest(d.modifier, t.typtypmod)
    FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd'
), bases AS (
    SELECT d.* FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype <> 'd'
), tables AS (
    SELECT c.oid, n.nspname, c.relname, c.relkind
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
), columns AS (
    SELECT a.attrelid, json_agg(json_build_object(
        'name', a.attname,
        'declared', format_type(b.oid, greatest(a.atttypmod, d.modifier)),
        'base', format_type(b.oid, -1),
        'base_oid', b.oid::bigint,
        'modifier', greatest(a.atttypmod, d.modifier),
        -- The binary form of any other type holds OIDs, or may differ between servers, or does not exist.
        'is_portable', b.oid < 10000 AND e.typsend <> 0 AND e.typtype <> 'c' AND e.typname !~ '^(reg|pg_)',
        'is_enum', b.typtype = 'e',
        'is_free_text', e.typcategory IN ('S', 'C', 'I') OR e.typcategory IN ('U', 'R') AND e.oid >= 10000
            OR e.typname IN ('bytea', 'json', 'jsonb', 'xml', 'tsvector', 'tsquery', 'macaddr', 'macaddr8'),
        'has_spellings', b.typtype <> 'e' AND b.typname NOT IN ('text', 'varchar', 'bpchar', 'uuid')
            OR EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
        'is_nullable', NOT a.attnotnull,
        'is_generated', a.attgenerated <> '',
        'is_identity_always', a.attidentity = 'a',
        'is_unique', EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = a.attrelid AND (i.indisunique OR i.indisexclusion)
                AND (a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                    OR concat(i.indexprs::text, (
                        SELECT string_agg(adbin::text, '') FROM pg_attrdef
                        WHERE adrelid = a.attrelid AND adnum = ANY (i.indkey::int2[])
                    )) LIKE '%:varattno ' || a.attnum || ' %')
        )
    ) ORDER BY a.attnum) AS columns
    FROM tables t
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
    LEFT JOIN bases d ON d.type = a.atttypid
    JOIN pg_type b ON b.oid = coalesce(d.base, a.atttypid)
    LEFT JOIN bases item ON item.type = b.typelem
    JOIN pg_type e ON e.oid = CASE b.typcategory WHEN 'A' THEN coalesce(item.base, b.typelem) ELSE b.oid END
    GROUP BY a.attrelid
)
SELECT t.oid::bigint, t.nspname AS schema, t.relname AS name, t.relkind = 'p' AS is_partitioned,
    coalesce(c.columns, '[]') AS columns,
    coalesce((
        SELECT json_agg(json_build_array(l.oid::bigint, format('%I.%I', n.nspname, l.relname)) ORDER BY l.oid)
        FROM pg_class l JOIN pg_namespace n ON n.oid = l.relnamespace
        WHERE l.oid = ANY (CASE t.relkind
            WHEN 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(t.oid) WHERE isleaf) ELSE ARRAY[t.oid] END)
    ), '[]') AS leaves,
    coalesce((
        SELECT json_agg(ARRAY(
            SELECT a.attname
            FROM unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) WITH ORDINALITY k (number, place)
            JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = k.number
            ORDER BY k.place
        ) ORDER BY i.indisprimary DESC, i.indexrelid)
        FROM pg_index i
        WHERE i.indrelid = t.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    ), '[]') AS keys
FROM tables t LEFT JOIN columns c ON c.attrelid = t.oid
ORDER BY t.nspname <> 'public', t.nspname, t.relname
