#!/bin/sh
# How this lake was written, in an empty folder. It is never written again: a new format gets a lake of its own.
set -eu
export SLUICEBOX_USER=etl SLUICEBOX_MASK_KEY=0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
sluicebox init
cat > meta-models/visits.yaml <<'END'
entity: visits
key: [id]
calendar: {key: day, partition: month}
attributes:
  - {name: id, type: integer}
  - {name: day, type: date, eda: iterate_by, bi: Day}
  - {name: minutes, type: integer, eda: metric, iqm: true}
  - {name: email, type: character, mask: hash}
END
cat > meta-models/contact.yaml <<'END'
entity: contact
attributes:
  - {name: id, type: character}
  - {name: name, type: character}
  - {name: city, type: character}
  - {name: customer, type: reference, entity: customer}
  - {name: phones, type: collection, key: [kind], attributes: [{name: kind, type: character}, {name: number, type: character}]}
hub: {id: id, sources: {crm: {multiple_links: true}}, tags: {placed: city IS NOT NULL}, resolve: {attributes: [name, city]}}
END
printf 'id,day,minutes,email\n1,2026-01-05,10,a@example.com\n2,2026-02-05,20,b@example.com\n3,2026-02-06,x,c@example.com\n' > visits_1.csv
printf 'id,day,minutes,email\n1,2026-01-05,11,a@example.com\n' > visits_2.csv
printf 'id,day,minutes,email\n2,2026-02-05,99,b@example.com\n' > visits_3.csv
cat > contacts.jsonl <<END
{"id": "1", "name": "Front desk", "city": "Auburn", "customer": "$(sed -n '2s/,.*//p' testdata/customers_crm.csv)", "phones": [{"kind": "work", "number": "555-0100"}]}
{"id": "2", "name": "Front desk", "city": "Auburn"}
{"id": "3", "name": "Accounts", "city": "Sonora"}
{"id": "4", "name": "Goods inward"}
END
echo '{pipeline: totals, steps: [{aggregate: sales, query: "SELECT sku, sum(amount) AS amount FROM orders GROUP BY 1"}]}' > totals.yaml

sluicebox run pipelines/retail.yaml
sluicebox quarantine resubmit orders --where "quantity = 'two'" --set quantity=2 --reason 'confirmed'
sluicebox run totals.yaml
for number in 1 2 3; do sluicebox load meta-models/visits.yaml visits_$number.csv; done
sluicebox batch rollback 11
sluicebox golden edit customer 1 --set phone=555-0123
sluicebox golden merge customer 6 7
sluicebox golden changes customer --for webshop --output changes.csv
sluicebox load meta-models/contact.yaml contacts.jsonl --source crm
sluicebox golden resolve meta-models/contact.yaml
sluicebox load meta-models/customer.yaml testdata/customers_webshop.csv --source webshop --stage trial

# Every table's rows, by its name. The published folders are not kept, since `verify` makes them again.
mkdir tables
sluicebox sql --format csv 'SHOW TABLES' | sed '1d; /information_schema/d' | cut -d, -f2,3 | tr , . | while read -r table; do
    sluicebox sql --json "SELECT * FROM $table" | tr -d '\n' | tr -s ' ' > "tables/$table.json"
done
