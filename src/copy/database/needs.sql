-- Which of the user's objects needs which. Each is named by its catalog and its OID.
SELECT classid::regclass || ' ' || objid AS object, refclassid::regclass || ' ' || refobjid AS needs,
    deptype = 'e' AS is_in_extension
FROM pg_depend
WHERE objid >= 16384 AND refobjid >= 16384 AND classid <> 'pg_rewrite'::regclass
    AND (deptype IN ('n', 'e') OR deptype = 'i' AND classid = 'pg_type'::regclass)
UNION ALL
SELECT object, needs, false FROM (
    SELECT 'pg_type ' || reltype, 'pg_class ' || oid FROM pg_class WHERE relkind = 'c'
    UNION ALL SELECT 'pg_type ' || contypid, 'pg_constraint ' || oid FROM pg_constraint WHERE contypid >= 16384
    UNION ALL SELECT 'pg_class ' || conrelid, 'pg_constraint ' || oid FROM pg_constraint
        WHERE conrelid >= 16384 AND contype <> 'f'
    UNION ALL SELECT 'pg_class ' || adrelid, 'pg_attrdef ' || oid FROM pg_attrdef
    UNION ALL SELECT 'pg_class ' || indrelid, 'pg_class ' || indexrelid FROM pg_index WHERE indrelid >= 16384
    UNION ALL SELECT 'pg_class ' || inhrelid, 'pg_class ' || inhparent FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE relispartition AND relkind IN ('r', 'p')
) parts (object, needs)
