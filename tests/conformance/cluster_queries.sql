SELECT status, count(*), sum(amount), round(avg(weight_kg), 6), count(DISTINCT sku) FROM orders GROUP BY 1;

SELECT email, count(*) AS n FROM orders GROUP BY 1 ORDER BY n DESC, email LIMIT 20 OFFSET 5;

SELECT c.country, max(upper(o.ship_city)) FROM orders o JOIN customers c USING (customer_id) GROUP BY 1;

SELECT count(*), count(o.order_id) FROM customers c LEFT JOIN orders o
ON o.customer_id = c.customer_id AND o.amount > 45000;

SELECT count(*) FROM orders a FULL JOIN quarantine.orders b ON a.order_id = try_cast(b.order_id AS bigint) + 1;

SELECT count(*) FROM orders WHERE amount > (SELECT avg(amount) FROM orders);

SELECT count(*) FROM customers WHERE customer_id NOT IN (SELECT customer_id FROM orders WHERE quantity = 7);

SELECT count(*) FROM customers c WHERE EXISTS (SELECT 1 FROM orders o
WHERE o.customer_id = c.customer_id AND o.quantity > 48);

SELECT count(*) FROM customers c LEFT JOIN (SELECT order_id FROM orders WHERE amount > 48000) o
ON c.customer_id * 2500 > o.order_id;

SELECT sum(n) FROM (SELECT row_number() OVER (PARTITION BY customer_id ORDER BY order_id) AS n FROM orders);

SELECT order_id, sum(quantity) OVER (ORDER BY order_id) FROM orders ORDER BY 1 DESC LIMIT 3;

SELECT channel FROM orders UNION SELECT segment FROM customers UNION ALL SELECT 'none';

SELECT channel, status, median(quantity), max_by(sku, order_id) FROM orders GROUP BY ROLLUP (channel, status);

SELECT segment, sort_array(collect_set(country)), percentile(customer_id, 0.5) FROM customers GROUP BY 1;

SELECT word, count(*) FROM orders LATERAL VIEW explode(split(note, ' ')) t AS word GROUP BY 1 HAVING count(*) > 999;

SELECT max(transform(split(sku, '-'), part -> length(part) + quantity)[1]), min(date_format(as_of_date, 'E MMM'))
FROM orders WHERE sku RLIKE '7$' AND as_of_date BETWEEN '2024-02-01' AND DATE '2025-01-01' AND unit_price < 9.5;

SELECT b.step, count(*) FROM orders o JOIN ledger.batches b ON b.batch_id = o._batch_id GROUP BY 1;

SELECT v.label, count(*) FROM orders JOIN (VALUES ('web', 'W'), ('phone', 'P')) v(channel, label) USING (channel)
GROUP BY 1;

SELECT DISTINCT note FROM orders WHERE status IN ('OPEN', 'CLOSED') AND note LIKE '%second%';

SELECT * FROM orders WHERE quantity > 1000;

SELECT n, count(*) FROM (SELECT count(*) AS n FROM customers c FULL JOIN (SELECT order_id FROM orders WHERE amount > 48000) o
ON c.customer_id * 2500 > o.order_id GROUP BY c.customer_id) GROUP BY 1;

SELECT count(*) FROM customers WHERE customer_id NOT IN (SELECT customer_id FROM orders WHERE quantity = 7) OR country = 'US';

SELECT s.sku, sum(s.n), count(c.name) FROM (SELECT sku, count(*) AS n, min(customer_id) AS first FROM orders GROUP BY 1) s
LEFT JOIN customers c ON c.customer_id = s.first GROUP BY 1;

SELECT o.order_id, c.name FROM customers c JOIN orders o USING (customer_id) ORDER BY o.order_id LIMIT 200000;

SELECT a.sku, count(*) FROM orders a JOIN orders b ON a.sku = b.sku AND a.quantity < b.quantity WHERE b.quantity > 47 GROUP BY 1;

SELECT order_id, lag(sku) OVER (PARTITION BY channel ORDER BY order_id)
FROM (SELECT * FROM orders ORDER BY channel, order_id LIMIT 5000) ORDER BY order_id LIMIT 5000;

SELECT c.segment, count(*) FROM orders JOIN customers c USING (customer_id) GROUP BY 1
UNION ALL SELECT c.country, 1 FROM customers c LEFT ANTI JOIN (SELECT * FROM orders WHERE quantity > 45) o USING (customer_id);

SELECT sku FROM orders WHERE quantity = 1 INTERSECT SELECT sku FROM orders WHERE quantity = 2
EXCEPT SELECT sku FROM orders WHERE quantity = 3;

SELECT count(*), max(sku), (SELECT max(name) FROM customers) FROM orders WHERE quantity > 1000;

SELECT customer_id FROM customers c WHERE customer_id < 40 AND EXISTS (SELECT 1 FROM orders o WHERE o.quantity > c.customer_id + 20);

SELECT customer_id FROM customers c WHERE customer_id < 40
AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.quantity > c.customer_id + 20);

SELECT count(*) FROM customers UNION ALL SELECT count(*) FROM customers WHERE customer_id < 3;
