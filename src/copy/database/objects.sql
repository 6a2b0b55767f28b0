-- For each object among the OIDs $1, the statement that makes it and a test of whether a database has it.
WITH sequences AS (
    SELECT seqrelid, seqtypid, format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s',
        seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN 'CYCLE' END) AS options
    FROM pg_sequence
), columns AS (
    SELECT a.attrelid, string_agg(concat_ws(' ', quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
        (SELECT format('COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
            WHERE oid = a.attcollation AND oid <> t.typcollation),
        CASE
            WHEN a.attidentity <> '' THEN (
                SELECT format('GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                    CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, seqrelid::regclass, options)
                FROM sequences JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid
                WHERE refobjid = a.attrelid AND refobjsubid = a.attnum AND deptype = 'i')
            WHEN a.attgenerated <> '' THEN format('GENERATED ALWAYS AS (%s) %s',
                pg_get_expr(d.adbin, d.adrelid), CASE a.attgenerated WHEN 's' THEN 'STORED' END)
            ELSE 'DEFAULT ' || pg_get_expr(d.adbin, d.adrelid)
        END,
        (SELECT format('CONSTRAINT %I', conname) FROM pg_constraint
            WHERE conrelid = a.attrelid AND contype = 'n' AND conkey = ARRAY[a.attnum] AND a.attnotnull),
        CASE WHEN a.attnotnull THEN 'NOT NULL' END
    ), ', ' ORDER BY a.attnum) AS list
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE a.attrelid = ANY ($1) AND a.attnum > 0 AND NOT a.attisdropped
    GROUP BY a.attrelid
)
SELECT 'pg_namespace ' || oid AS object, format('to_regnamespace(%L)', quote_ident(nspname)) AS found,
    format('CREATE SCHEMA %I', nspname) AS statement
FROM pg_namespace WHERE oid = ANY ($1)
UNION ALL
SELECT 'pg_extension ' || oid, format('(SELECT oid FROM pg_extension WHERE extname = %L)', extname),
    format('CREATE EXTENSION %I SCHEMA %s', extname, extnamespace::regnamespace)
FROM pg_extension WHERE oid = ANY ($1)
UNION ALL
SELECT 'pg_collation ' || oid,
    format('(SELECT min(oid) FROM pg_collation WHERE collname = %L AND collnamespace = to_regnamespace(%L))',
        collname, collnamespace::regnamespace),
    format('CREATE COLLATION %s.%I (PROVIDER = %s, LOCALE = %L, DETERMINISTIC = %s)', collnamespace::regnamespace,
        collname, CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
        coalesce(to_json(c) ->> 'colllocale', to_json(c) ->> 'colliculocale', collcollate), collisdeterministic::text)
FROM pg_collation c WHERE oid = ANY ($1)
UNION ALL
SELECT 'pg_proc ' || oid, format('to_regprocedure(%L)', oid::regprocedure), pg_get_functiondef(oid)
FROM pg_proc WHERE oid = ANY ($1) AND prokind = 'f' AND prolang <> (SELECT oid FROM pg_language WHERE lanname = 'internal')
UNION ALL
SELECT 'pg_type ' || t.oid, format('to_regtype(%L)', t.oid::regtype), CASE t.typtype
    WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
        (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
    WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype, (SELECT list FROM columns WHERE attrelid = t.typrelid))
    WHEN 'r' THEN (SELECT format('CREATE TYPE %s AS RANGE (SUBTYPE = %s%s)', t.oid::regtype, rngsubtype::regtype,
        ', SUBTYPE_DIFF = ' || nullif(rngsubdiff::oid, 0)::regproc) FROM pg_range WHERE rngtypid = t.oid)
    ELSE concat_ws(' ', 'CREATE DOMAIN', t.oid::regtype, 'AS', format_type(t.typbasetype, t.typtypmod),
        (SELECT format('COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
            WHERE oid = t.typcollation AND oid <> (SELECT typcollation FROM pg_type WHERE oid = t.typbasetype)),
        'DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), CASE WHEN t.typnotnull THEN 'NOT NULL' END,
        (SELECT string_agg(format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), ' ' ORDER BY conname)
            FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated))
    END
FROM pg_type t
WHERE t.oid = ANY ($1)
    AND (t.typtype IN ('e', 'r', 'd') OR (SELECT relkind FROM pg_class WHERE oid = t.typrelid) = 'c')
UNION ALL
SELECT 'pg_class ' || seqrelid, format('to_regclass(%L)', seqrelid::regclass),
    format('CREATE SEQUENCE %s AS %s %s', seqrelid::regclass, seqtypid::regtype, options)
FROM sequences WHERE seqrelid = ANY ($1)
UNION ALL
SELECT 'pg_class ' || c.oid, 'NULL', concat_ws(' ', 'CREATE', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED' END,
    'TABLE', c.oid::regclass, format('(%s)', (SELECT list FROM columns WHERE attrelid = c.oid)),
    'PARTITION BY ' || pg_get_partkeydef(c.oid),
    (SELECT format('; ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass, c.oid::regclass,
        pg_get_expr(c.relpartbound, c.oid)) FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition))
FROM pg_class c WHERE c.oid = ANY ($2)
