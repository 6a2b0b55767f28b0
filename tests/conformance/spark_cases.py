"""The columns, expressions and queries on which Sluicebox must agree with Spark.

They leave out the differences that docs/rules.md lists, and maps that fail: Spark keeps their keys for the next row.
Cells and expressions are Spark SQL. In an expression, `{a,b}` stands for each of its alternatives in turn.
"""

import itertools
import random
import re
from collections.abc import Iterator

ROWS = 160
TIME_ZONE = "America/New_York"

WORDS = [
    *["", " ", "a", "A", "ab", "abc", "Hello World", "  padded  ", "\\ttab\\n", "a,b,,c,", "aaa", "a.b.c", "o''neil x"],
    *["straße", "ÉCOLE élève", "日本語のテキスト", "ΟΔΟΣ", "a😀b", "x-1_y%2", "100-200, 300-400", "79927398713"],
    *["Robert", "Tymczak", "a long text, well over twelve bytes", "ZZ@[`{", "U3Bhcms=", "4a6F", "a+b%20c", "%zz"],
]
NUMERALS = [
    *["0", "1", "-1", "+7", " 42 ", "007", "1.5", "-2.50", ".5", "5.", "1e3", "1E-2", "1.5d", "1,234", "abc", "", "-"],
    *["127", "128", "2147483648", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "1e400"],
    *["NaN", "inf", "-Infinity", "true", "F", "yes", "0.005", "99999999.995", "12,454.8-", "$78.12", "<12>", "ff"],
]
MOMENTS = [
    *["2024-02-29", "2023-02-29", "2024-1-5", "2024-01", "2024", " 2024-03-10 ", "2024-03-10 02:30:00", "20240310"],
    *["2024-11-03 01:30:00", "2024-03-10T12:00:00Z", "2024-06-01 12:34:56.789+05:30", "2024-06-01 12:34", "nonsense"],
    *["2024-06-01 12:34:56.1234567", "2024-06-01 1:2:3 Europe/Paris", "2024-06-01 25:00:00", "2024-06-01 10", ""],
    *["31/12/1999", "1/2/2003", "5 Jan 2021", "05 january 21", "12:34:56", "9:05 PM", "2024-06-01x", "0001-01-01"],
]
DOCUMENTS = [
    '{"a": 1, "b": "x", "c": [1, 2, 3], "d": {"e": 1.50, "f": null}}',
    '{"a": "7", "b": 2.5e3, "c": [], "t": "2024-01-02 03:04:05"}',
    '{"a": null, "b": {"k": [true]}, "c": [4]}',
    '{"a": 3000000000, "b": "q\\\\"\\\\u00e9\\\\n", "c": [null, 5], "a": 2}',
    '[{"a": 1, "c": [1, 2]}, {"a": 2, "c": [3]}, {"b": "y"}]',
    '[{"a": "z"}]',
    *["[1, [2, 3], [[4]]]", "[]", "{}", "{''a'': 5}", '{"a": 1} tail', "not json", '"text"', "12", "null", ""],
]
LINKS = [
    *["https://example.com/a/b?q=1&r=2#top", "http://user:pw@Example.com:8080", "https://example.com:443/?q=a%20b+c"],
    *[
        "example.com/a?q=1",
        "/a/../b",
        "http://a_b.example/?q",
        "http://[::1]:80/%zz",
        "file:///a?q=#",
        "mailto:a@example.com",
        "https://example.com/a b",
        "https://example.com/a/../b",
        "",
    ],
]
DOUBLES = "0 -0.0 1 -1 0.5 -0.5 1.5 2.5 -2.5 0.1 2.675 1.005 123.456 -987.654321 1e-5 12345678.9 3e9 1e15 1e300"


def texts(values: list[str]) -> list[str]:
    return [f"'{value}'" for value in values]


def words(values: str) -> list[str]:
    return texts(values.split())


def integers(bits: int) -> list[str]:
    largest = 2 ** (bits - 1) - 1
    return texts([str(value) for value in (0, 1, -1, 2, 3, -7, 10, 15, 25, 100, -125, largest, -largest - 1)])


DATES = words("1970-01-01 1969-12-31 2000-02-29 2024-01-31 2024-03-10 2024-11-03 2024-12-30 2021-01-03 1900-03-01")
INSTANTS = texts(
    [
        *["1970-01-01 00:00:00", "1969-12-31 18:59:59.999999", "2024-03-09 02:30:00", "2024-03-10 03:00:00"],
        *["2024-11-03 01:30:00", "2024-11-03 06:30:00Z", "2024-02-29 12:00:00.5", "2023-12-31 23:59:59.123456"],
        *["2024-01-31 08:15:30", "2010-07-04 13:05:09.012"],
    ]
)
INT_ARRAYS = ["array()", "array(1)", "array(1, 2, 3)", "array(3, 1, NULL, 1, 2)", "array(NULL)", "array(0, -7, 10)"]

# The names of the columns that share a type, and the values that each draws from, besides null.
POOLS: list[tuple[str, str, list[str]]] = [
    ("y", "tinyint", integers(8)),
    ("h", "smallint", integers(16)),
    ("i j", "int", integers(32)),
    ("l m", "bigint", [*integers(64), "1700000000", "3037000500"]),
    ("k n", "int", words("-3 -2 -1 0 1 2 3 4 5 12 13 31 60")),
    ("f", "float", words("0 1.5 -2.25 0.1 3.4e38 16777216 NaN")),
    ("x z", "double", words(DOUBLES + " NaN Infinity -Infinity")),
    ("p q", "decimal(10,2)", words("0 1 -1 0.01 0.5 -0.5 2.5 19.99 -12454.8 454 1234.55 99999999.99 -99999999.99")),
    ("w", "decimal(38,10)", words("0 1 -3 0.0000000001 1234567.1234567891 " + "9" * 28 + ".9999999999 -1e20")),
    ("v", "decimal(38,0)", words("0 7 -2 1e19 " + "9" * 38)),
    ("b c", "boolean", ["true", "false"]),
    ("s t", "string", texts(WORDS)),
    ("u", "string", texts(["", "a", "b", ",", ".", " ", "l", "aa", "ab", "é", "語"])),
    ("num", "string", texts(NUMERALS)),
    ("moment", "string", texts(MOMENTS)),
    ("doc", "string", texts(DOCUMENTS)),
    ("bytes", "binary", ["x''", "x'00'", "x'4142'", "x'c3a9'", "x'537061726b2053514c'", f"x'{'61' * 70}'"]),
    ("d e", "date", [*DATES, "'9999-12-31'", "'0001-01-01'"]),
    ("ts us", "timestamp", INSTANTS),
    ("local", "timestamp_ntz", INSTANTS),
    ("clock", "time", words("00:00:00 09:05:07.25 12:00:00 23:59:59.999999")),
    ("ym", "interval year to month", words("0-0 0-1 1-2 -0-11 100-0")),
    (
        "dt",
        "interval day to second",
        texts(["0 00:00:00", "1 00:00:00", "0 01:30:00.5", "-3 04:05:06", "400 23:59:59"]),
    ),
    ("xs ys", "array<int>", INT_ARRAYS),
    ("link", "string", texts(LINKS)),
    ("ss", "array<string>", ["array()", "array('a')", "array('b', NULL, 'a', 'b')", "array('', 'Z', 'é', '12')"]),
]

NUMBERS = "{y,h,i,l,f,x,p,w,v}"
EVERY_TYPE = "{y,i,l,f,x,p,w,b,s,bytes,d,ts,local,ym,dt,xs,ss}"
# Java counts UTF-16 units and can cut a character in two, and its `$` matches before a final line break.
PLAIN = r"translate(s, '😀\n', 'é')"
FIELDS = "{YEAR,YEAROFWEEK,QUARTER,MONTH,WEEK,DAY,DOW,DOW_ISO,DOY,HOUR,MINUTE,SECOND}"
UNITS = "{YEAR,QUARTER,MONTH,WEEK,DAY,HOUR,MINUTE,SECOND,MILLISECOND,MICROSECOND}"

EXPRESSIONS = rf"""
{NUMBERS} {{+,-,*,/,%,=,<}} {{j,m,z,q,w,3,1.5}}
{{y,i,l,p}} DIV {{j,m,2}}
{{y,i,p}} DIV q
{{i,l,x,p}} {{+,*,/,=,>=}} num
{{mod,try_add,try_subtract,try_multiply,try_divide,try_mod}}({{i,l,x,p}}, {{j,q}})
try_add(i, 10 DIV k)
pmod({{l,x,p}}, {{j,q}})
{{-,+}}{{y,h,i,l,f,x,p}}
{{abs,negative,positive,sign,signum}}({{y,l,x,p,num,ym,dt}})
{{round,bround,ceil,ceiling,floor}}({NUMBERS})
{{round,bround,ceil,floor}}({{i,l,x,p,w}}, {{-1,1,2}})
{{sqrt,cbrt,exp,expm1,ln,log,log10,log2,log1p,rint,degrees,radians,isnan}}(x)
{{sin,cos,tan,cot,sec,csc,asin,acos,atan,sinh,cosh,tanh,asinh,acosh,atanh}}(x)
{{pow,power,hypot,atan2,log,nanvl}}(x, z)
nanvl(f, f)
pi() * e() + factorial(k)
width_bucket({{x,p}}, {{z,0}}, 10, k)
{{y,i,l}} {{&,|,^,<<,>>,>>>}} {{j,k}}
~{{y,l}}
{{shiftleft,shiftright,shiftrightunsigned,bit_get,getbit}}({{i,l}}, k)
{{bit_count,bin,hex}}({{y,i,l}})
conv({{num,l}}, {{10,16,2}}, {{16,-10,36}})
1 + k * 2 - n % 3 || 'a' || k DIV 2 + 1
-2147483648 + k
{{1Y,1S,1L,1F,1D,1BD,1e2,0.010,1.5e2BD,12345678901234567890}} + k
s {{=,==,<>,!=,<,<=,>,>=,<=>}} t
{{x,d,ts,b,xs,bytes,clock}} {{<=>,IS DISTINCT FROM,IS NOT DISTINCT FROM}} {{NULL}}
{{d,local,moment}} {{=,<}} {{e,ts}}
xs {{=,<,<=>}} ys
equal_null(k, n)
b {{AND,OR,=,<}} c
{{NOT,!}} b AND c OR k > 0
b IS {{TRUE,NOT TRUE,FALSE,UNKNOWN,NOT NULL}}
{{isnull,isnotnull}}({{s,xs}})
k <> 0 AND 10 / k > 1
k = 0 OR 10 / k > 1
{{k,x,p,l}} {{BETWEEN,NOT BETWEEN}} 0 AND n
{{k,l,x,p}} {{IN,NOT IN}} (1, 2, {{3,NULL,n,2.5}})
l IN (1, 2, 3, 4, 5, 6, 7, 100)
s IN ('a', 'abc', 'a long text, well over twelve bytes', {{'',t,NULL}})
d IN ('1970-01-01', DATE '2024-01-31')
(k, n) IN ((1, 2), (3, 3))
{{greatest,least}}({{k,x,p}}, n, 2)
{{greatest,least}}(s, t)
CASE WHEN k = 0 THEN NULL WHEN b THEN 10 / k ELSE p END
CASE k WHEN 1 THEN 'one' WHEN n THEN s END
if(b, {{i,p,f,num}}, {{l,w,x}})
{{coalesce,nvl,ifnull,nullif}}({{k,p,x}}, {{n,10 / n}})
coalesce(d, ts, local)
nvl2(s, k, l)
{{nullifzero,zeroifnull}}({{y,k,p,x}})
elt(k, s, t, 'third')
decode(k, 1, 'one', NULL, 'none', n, s)
decode(k, 1, 'one', 'other')
if(b, k, raise_error('no'))
assert_true(b)
typeof({EVERY_TYPE})
{{cast,try_cast}}({{y,i,l,f,x,p,w,b,num}} AS {{tinyint,int,bigint,float,double,decimal(10\,2),boolean,string}})
cast({{moment,d,ts,local}} AS {{date,timestamp,timestamp_ntz,string}})
cast({{k,i,p,x}} AS timestamp)
cast(ts AS {{bigint,int,double,decimal(20\,3)}})
cast({{xs,ss}} AS {{array<string>,array<bigint>,string}})
try_cast(ss AS array<int>)
cast(struct(k, num) AS struct<a:string,b:int>)
cast(moment AS time)
{{boolean,tinyint,smallint,int,bigint,float,double,decimal,binary,string}}(num)
{{date,timestamp}}(moment)
num::int
'it''s ' "a \"b\"" '\\ \t \u00e9 \101 \% \q' || r'\d' || s
{{upper,ucase,lower,lcase,initcap,trim,ltrim,rtrim,btrim,reverse,quote,soundex,luhn_check,ascii,mask}}(s)
{{length,len,char_length,character_length,octet_length,bit_length}}({{s,bytes,p}})
trim({{BOTH,LEADING,TRAILING}} u FROM s)
{{btrim,instr,contains,startswith,endswith,replace,levenshtein,concat}}(s, u)
{{locate,position,find_in_set,ltrim,rtrim}}(u, s)
position(u IN s)
locate(u, s, k)
levenshtein(s, t, 5)
{{substring,substr,left}}({{s,bytes}}, k)
{{right,repeat,lpad,rpad}}(s, k)
substring({{s,bytes}}, {{k,i}}, {{n,j}})
substring(s FROM k FOR n)
overlay(s PLACING u FROM k {{,FOR n}})
{{lpad,rpad}}(s, k, u)
hex({{lpad,rpad}}(bytes, k, x'0102'))
{{replace,translate}}(s, u, t)
translate(s, 'abl', 'x')
{{split_part,substring_index}}(s, u, k)
concat(s, k, p, d, b)
concat(bytes, bytes)
concat_ws(u, s, ss, t, k)
mask(s, 'U', NULL, '9', '*')
{{space,chr,char}}(k * 9)
s {{LIKE,NOT LIKE,ILIKE}} {{'a%','%b','%l%','_','a_c','%\\%%','%','','a%b%c',u}}
s LIKE '%!_%' ESCAPE '!'
s {{LIKE,NOT LIKE}} {{ANY,ALL}} ('a%', '%c')
{{like,ilike,rlike,regexp,regexp_like}}(s, 'a.')
s RLIKE {{r'^\w+$',r'\d\{{3\}}',r'\s',r'(?i)école|HELLO',r'\p\{{Alpha\}}\p\{{Punct\}}',r'[^\x00-\x7F]',r'\Qa.b\E',u}}
s RLIKE {{r'^[a-z&&[^b]]+$',r'[\w-.]+c',r'\bWorld\b',r'tab$',r'^.*$',r'(?iu)École',r'(?s)b.\z',r'\p\{{L\}}\{{4\}}',r'[+-/]',r'\/|\-'}}
{{regexp_count,regexp_instr,regexp_substr,split}}({PLAIN}, {{'a*','[a-c]+',r'\d+','',u}})
{{regexp_extract,regexp_extract_all}}(s, r'(\w)(\w)?', {{0,1,2,k}})
regexp_replace({PLAIN}, {{'a*',r'(\w)(\w)',r'\s+','^','$'}}, {{'','<$0>','$1',r'\$'}})
regexp_replace({PLAIN}, '(?<first>[a-z])', '$\{{first\}}!', 3)
split(s, {{'[ \,]',''}}, k)
{{hex,base64,md5,sha,sha1,crc32,is_valid_utf8,make_valid_utf8,validate_utf8,try_validate_utf8}}({{s,bytes}})
hex({{unhex,unbase64,to_binary,try_to_binary}}(s))
hex({{to_binary,try_to_binary}}(s, {{'base64','utf-8'}}))
hex(encode(s, {{'utf-8','US-ASCII','ISO-8859-1','UTF-16','UTF-16LE','UTF-16BE'}}))
decode(bytes, {{'utf-8','US-ASCII','ISO-8859-1','UTF-16','UTF-16LE'}})
sha2(s, {{0,224,256,384,512,k}})
{{hash,xxhash64}}({EVERY_TYPE}, k)
{{hash,xxhash64}}(struct(s, v), clock)
{{url_encode,url_decode,try_url_decode}}(s)
length(uuid()) + int({{rand,random}}() * 0.99) + k
{{to_char,to_varchar}}({{p,k}}, {{'999','000.00','99\,999.9S','$99\,999.99','S9999D99','9999.99MI','MI999','9999.99PR','.99','999.'}})
to_char({{d,ts}}, 'yyyy/MM')
to_char(bytes, {{'hex','base64','utf-8'}})
{{to_number,try_to_number}}(num, {{'999','000','9\,999','S9.99','99\,999.9MI','$99.99','99PR'}})
format_number({{l,x,p,f}}, {{0,2,k,'#\,##0.00','#.###','000','$#\,###.0#'}})
{{format_string,printf}}('%s|%-8s|%5.2S|%d|%,d|%05d|%+d|%x|%o|%%|%1$s', s, b, {PLAIN}, l, l, k, k, i, y)
format_string({{'%f','%.2f','%\,12.1f','%010.3f','%(.0f','%e','%.2E','%s'}}, x)
format_string({{'%s','%f'}}, p)
{{year,quarter,month,day,dayofmonth,dayofyear,dayofweek,weekday,weekofyear,dayname,monthname,last_day}}({{d,ts}})
{{hour,minute,second}}({{ts,local,clock,moment}})
extract({FIELDS} FROM {{d,ts}})
{{date_part,datepart}}({{'DAY','HOUR','MINUTE','SECOND'}}, dt)
date_part({{'YEAR','MONTH'}}, ym)
{{date_add,dateadd,date_sub,add_months}}({{d,ts}}, k)
{{datediff,date_diff,months_between}}({{d,ts}}, {{e,us}})
months_between(ts, us, false)
next_day(d, {{'MO','tue','Sunday'}})
trunc(d, {{'year','MM','quarter','week','day',u}})
date_trunc('{UNITS}', ts)
time_trunc({{'HOUR','second'}}, clock)
time_diff('MINUTE', clock, TIME '12:00:00')
timestampadd({UNITS}, k, {{ts,local}})
timestampdiff({UNITS}, ts, us)
{{timediff,datediff}}(DAY, d, e)
dateadd(HOUR, k, ts)
{{d,ts,local}} {{+,-}} {{ym,dt,INTERVAL 1 DAY,INTERVAL '2' MONTH,INTERVAL 36 HOURS,INTERVAL 24 HOURS,INTERVAL '1 week'}}
{{d,ts}} {{+,-}} make_interval(0, k, 0, n)
d {{+,-}} k
k + d
{{ts,local,d}} - us
int(d - e)
{{d - e,abs(d - e),(d - e) * 2,local + (d - d),d + (e - d),extract(DAY FROM d - e),d - e + INTERVAL 1 DAY}}
d - e > INTERVAL 30 DAYS
clock + INTERVAL 1 HOUR
{{ym,dt}} {{*,/}} {{k,p,1.5D}}
dt {{+,-,DIV,/,<}} INTERVAL '1 02:03' DAY TO MINUTE
ym {{+,DIV,/}} INTERVAL -'1-1' YEAR TO MONTH
{{make_date,make_time}}({{2024,k}}, k, n)
{{make_timestamp,try_make_timestamp,make_timestamp_ltz,try_make_timestamp_ltz}}(2024, 3, k, n, 30, {{p,60}}{{,\, 'Asia/Tokyo'}})
{{make_timestamp_ntz,try_make_timestamp_ntz,make_timestamp}}(d, clock)
{{make_interval,try_make_interval}}(i, k, n, k, n, k, p)
make_dt_interval(k, n, k, p)
make_ym_interval(i, k)
{{unix_seconds,unix_millis,unix_micros,unix_timestamp,to_unix_timestamp}}(ts)
date_from_unix_date(unix_date(d) + k)
unix_micros({{timestamp_seconds,timestamp_millis,timestamp_micros}}(l))
unix_micros(timestamp_seconds({{p,x,w}}))
{{time_to_seconds,time_to_millis,time_to_micros}}(clock)
{{time_from_seconds,time_from_millis,time_from_micros}}(i)
{{from_utc_timestamp,to_utc_timestamp}}(ts, {{'Asia/Kolkata','Europe/London','+02:00','PST',u}})
convert_timezone({{,'Europe/Paris'\,}} 'America/Los_Angeles', local)
{{now(),current_timestamp,localtimestamp(),current_date,curdate()}} > ts
current_time() IS NULL OR b
from_unixtime(i{{,\, 'yy-M-d h a'}})
date_format({{ts,d}}, {{'yyyy-MM-dd HH:mm:ss.SSS','y yy M MMM MMMM d D DDD E EEEE','h K k a m s S SSSSSS','Q QQ QQQ QQQQ G F'}})
date_format(ts, {{'X XX XXX x Z ZZZZ ZZZZZ O OOOO VV z',"'at' HH 'o''clock'[ mm]"}})
date_format(local, 'yyyy-MM-dd HH:mm')
{{to_date,try_to_date,to_timestamp,to_timestamp_ltz,try_to_timestamp,to_timestamp_ntz,unix_timestamp}}(moment)
{{to_date,try_to_timestamp}}(moment, {{'yyyy-MM-dd','yyyy-M-d','yyyyMMdd','dd/MM/yyyy','d/M/y','d MMM yyyy','dd MMMM yy'}})
{{to_timestamp,to_timestamp_ntz}}(moment, {{'yyyy-MM-dd[ HH:mm[:ss]]','h:mm a','yyyy-MM-dd H:m:s VV','yyyy-MM'}})
to_timestamp(moment, {{"yyyy-MM-dd'T'HH:mm:ssX",'yyyy-MM-dd HH:mm:ss.SSSXXX','yyyy-MM-dd HH:mm:ss.SSSSSSSSS'}})
{{to_time,try_to_time}}(moment{{,\, 'h:mm a'}})
array({{k\, l,s\, NULL,p\, x,xs\, ys}})
{{size,cardinality,array_size,reverse,array_distinct,array_compact,array_min,array_max,sort_array,array_sort}}({{xs,ss}})
sort_array(xs, false)
{{get,element_at,try_element_at,array_contains,array_position,array_remove,array_append,array_prepend,array_repeat}}(xs, k)
{{array_contains,array_position,array_remove}}(ss, u)
{{xs,split(s\, ' ')}}[k]
{{concat,arrays_overlap,array_union,array_intersect,array_except}}(xs, ys)
slice(xs, k, n)
flatten(array(xs, ys))
array_join(ss, u{{,\, '?'}})
sequence(k, n{{,\, 2,\, -1}})
named_struct('a', k, 'b', struct(s, p AS price)){{,.a,.b.price}}
transform(xs, {{a -> a + k,(a\, at) -> 10 DIV a + at,a -> transform(ys\, b -> a * b + n)}})
{{filter,exists,forall}}(xs, a -> {{a > k,10 / a > 1}})
filter(ss, a -> a <> 'it\'s' AND a != u)
get_json_object(doc, {{'$','$.a','$.b','$.c','$.c[1]','$.c[*]','$.d.e','$.d.f',"$['b']",'$[0]','$[*].a','$[*].c[*]','$[*][*]','a'}})
{{json_array_length,json_object_keys}}(doc)
from_json(doc, {{'a int\, b string','a string\, c array<int>','d struct<e: decimal(5\,2)>\, t timestamp','array<struct<a: bigint>>'}})
from_json(doc, 'array<struct<a: string>>').a
map({{id\, s\, -1\, t,nvl(u\, '')\, xs,'a'\, p\, 'b'\, k}})
map(1, s, 2, t, 3, NULL)[k]
{{element_at,try_element_at,map_contains_key}}(map('a', k, 'b', n), u)
{{map_keys,map_values,map_entries,size,to_json}}(map('a', s, 'b', t))
map_from_arrays(transform(xs, (a, at) -> at), xs)
map_from_entries(transform(xs, (a, at) -> if(a > 9, NULL, struct(at, s))))
map_concat(map(id, s), if(b, map(-1, t), NULL))
if(b, map('a', k), map('b', l))
cast(map(id, num) AS map<string, int>)
str_to_map({{link,link\, '[?&]'\, '=',u\, ';'\, 'a'}})
from_json(doc, {{'map<string\, string>','map<string\, int>','d map<string\, double>'}})
{{aggregate,reduce}}(xs, {{0,k}}, (total, a) -> {{total + a,total * 10 + n,int(total / a)}})
aggregate(ss, '', (all, a) -> concat_ws(u, all, a), all -> upper(all))
sequence(d, date_add(d, k){{,\, INTERVAL 2 DAYS,\, INTERVAL -1 DAY}})
sequence(date(ts), add_months(ts, k), INTERVAL 1 MONTH)
sequence({{ts\, ts,local\, local}} + INTERVAL 3 DAYS, INTERVAL {{1 DAY,20 HOURS}})
current_timezone()
{{parse_url,try_parse_url}}(link, {{'HOST','PATH','QUERY','REF','PROTOCOL','FILE','AUTHORITY','USERINFO','QUERY'\, 'q'}})
to_json(struct({{k\, s\, b,x\, p\, f,d\, ts\, local,xs\, ss\, bytes}}))
"""

QUERIES = """
SELECT count(*), count(k), count(DISTINCT k), sum(k), min(s), max(d), sum(p) FROM data
SELECT K, Sum(N) / 2, count(*) FROM DATA GROUP BY k ORDER BY k
SELECT upper(u) || '!' AS key, count(*) AS total FROM data GROUP BY upper(u) HAVING total > 3 ORDER BY 2 DESC, 1
SELECT k % 2 AS parity, max(n) FROM data GROUP BY parity ORDER BY parity DESC
SELECT k + 1, count(*) FROM data GROUP BY ALL ORDER BY 1
SELECT id FROM data WHERE k <> 0 AND 10 / k > 2 ORDER BY id
SELECT id FROM data WHERE k = 0 OR 10 / k > 2 ORDER BY id LIMIT 20 OFFSET 3
SELECT id FROM data WHERE x = 0 OR x IN (1.5, double('NaN')) OR x > 1e200 ORDER BY id
SELECT id FROM data WHERE d BETWEEN '2000-01-01' AND DATE '2024-03-10' AND s IN ('a', 'abc') ORDER BY id
SELECT id FROM data WHERE k NOT IN (1, 2) AND p > 1 AND ts < '2024-03-10' AND s NOT LIKE 'a%' ORDER BY id
SELECT a.id, b.id FROM data a JOIN data b ON a.k + 1 = b.n AND a.id * 2 < b.id AND a.s = b.t ORDER BY 1, 2
SELECT count(*) FROM data a, data b WHERE a.l = b.k AND a.p < b.x
SELECT count(b.id) FROM data a LEFT JOIN data b USING (k, n)
SELECT id FROM data a WHERE EXISTS (SELECT 1 FROM data b WHERE b.id = a.id + 1 AND b.k > a.k) AND k > 3 ORDER BY id
SELECT id FROM data WHERE k > 12 AND id NOT IN (SELECT n * 2 FROM data WHERE n IS NOT NULL) ORDER BY id
SELECT id FROM data WHERE id < 40 AND k > (SELECT avg(k) + 1 FROM data) ORDER BY id
WITH few AS (SELECT * FROM data WHERE id < 9) SELECT id, id - (SELECT max(id) FROM few) FROM few ORDER BY id
SELECT id, row_number() OVER (PARTITION BY b ORDER BY k, id) - 1, lag(k, 1) OVER (ORDER BY id) FROM data ORDER BY id
SELECT id, sum(k) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW), rank() OVER (ORDER BY n) FROM data ORDER BY id
SELECT a + 1 FROM (SELECT 1 AS a UNION ALL SELECT 2.5) ORDER BY 1
SELECT DISTINCT year(d) FROM data ORDER BY 1
SELECT * FROM VALUES (1, 'a'), (-2, NULL) AS t(a, b) ORDER BY a
SELECT sum(CASE WHEN k <> 0 THEN 60 DIV k END), count(*) FILTER (WHERE b), round(avg(k), 3), avg(p) FROM data
SELECT round(stddev(k), 6), round(variance(k), 6), median(k), bool_and(b), count_if(k > 2) FROM data
SELECT b, sort_array(collect_set(k)), size(collect_list(u)) FROM data GROUP BY b ORDER BY b
SELECT b, c, count(*) FROM data WHERE b IS NOT NULL AND c IS NOT NULL GROUP BY ROLLUP (b, c) ORDER BY 1, 2
SELECT id, transform(xs, a -> a + data.k), named_struct('a', k).a FROM data ORDER BY id LIMIT 12
SELECT 3 / 2, 7 DIV 2, 1.10 * 3, "text", typeof(1), DATE '2024-01-31' + INTERVAL 1 MONTH
SELECT id, sum(l) OVER (PARTITION BY id), avg(p) OVER (PARTITION BY k) FROM data ORDER BY id
SELECT b, sum(bigint(k)) AS total FROM data GROUP BY b HAVING sum(bigint(k)) > 0 ORDER BY sum(bigint(k))
SELECT sum(DISTINCT bigint(k)), mean(k), every(b), any(b), median(p), sum(string(k)) FROM data
SELECT b, count(*) FROM data GROUP BY b ORDER BY count(*), b
SELECT count(*) FROM data WHERE rand() < 2 AND length(uuid()) = 36
SELECT max(d - e), min(ts - us) FROM data
SELECT sum(l) FROM data WHERE l > 0
SELECT 10 / k FROM data
SELECT 1 / 0
"""


def expand(template: str) -> Iterator[str]:
    """Every choice of alternatives. A backslash keeps a comma or brace from being read as syntax."""
    parts = re.split(r"(?<!\\)\{(.*?)(?<!\\)\}", template)
    choices = [re.split(r"(?<!\\),", part) if index % 2 else [part] for index, part in enumerate(parts)]
    for chosen in itertools.product(*choices):
        yield re.sub(r"\\([,{}])", r"\1", "".join(chosen))


def expressions() -> list[str]:
    return [expression for line in EXPRESSIONS.strip().splitlines() for expression in expand(line)]


def queries() -> list[str]:
    return QUERIES.strip().splitlines()


def columns() -> dict[str, list[str]]:
    """Each column's cells: every value of its pool and null, repeated, in a seeded order."""
    generator = random.Random(4)
    generated = {"id": [str(row) for row in range(ROWS)]}
    for names, data_type, pool in POOLS:
        for name in names.split():
            values = list(itertools.islice(itertools.cycle([*pool, "NULL"]), ROWS))
            generator.shuffle(values)
            generated[name] = [f"cast({value} AS {data_type})" for value in values]
    return generated
