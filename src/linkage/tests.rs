use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::column::Shape;
use super::compare::{Field, choose_fields};
use super::level::Likeness::{self, *};
use super::sample::Sample;
use super::{Column, ColumnBuilder, Constraints, Matcher, Part, Records, blocking, joined};

fn column<S: AsRef<str>>(texts: &[S]) -> Column {
    let mut builder = ColumnBuilder::new(texts.len(), [].into_iter());
    builder.extend(texts.iter().map(|text| Some(text.as_ref())));
    builder.finish()
}

pub(super) fn records(rows: &[Vec<String>]) -> Records {
    let of_field = |field: usize| column(&Vec::from_iter(rows.iter().map(|row| &row[field])));
    Records::new((0..rows[0].len()).map(of_field).collect(), vec![0; rows.len()])
}

/// The first record of each record's cluster, and the pairs for review.
fn resolve(rows: &[Vec<String>]) -> (Vec<u32>, Vec<[u32; 2]>) {
    let (records, alone) = (records(rows), Vec::from_iter(0..rows.len() as u32));
    let known = Constraints { clusters: &alone, is_exclusive: &[false], apart: &[] };
    let matcher = Matcher::learn(&records, records.columns.len(), None);
    let (found, _) = matcher.link(&records, &known, &vec![true; rows.len()], [0.2, 0.7]);
    let doubts = found.doubts.iter().map(|(pair, _)| pair.records).collect();
    (joined(&alone, found.joins.iter().map(|join| join.records)), doubts)
}

fn clusters(rows: &[Vec<String>]) -> Vec<u32> {
    resolve(rows).0
}

fn word(random: &mut StdRng) -> String {
    (0..7).map(|_| random.random_range('a'..='z')).collect()
}

#[test]
fn values_are_compared_by_their_shape() {
    let cases: [(Shape, &str, &str, Option<Likeness>); 19] = [
        (Shape::Name, "O'Brien", " obrien", Some(Equal)),
        (Shape::Name, "Müller", "MULLER", Some(Equal)),
        (Shape::Name, "Straße", "STRASSE", Some(Equal)),
        (Shape::Name, "Иванов", "иваноф", Some(Slip)),
        (Shape::Name, "Robert", "Robret", Some(Slip)),
        (Shape::Name, "Robert", "R.", Some(Shortened)),
        (Shape::Name, "Robert", "Alice", Some(Unlike)),
        (Shape::Name, "Robert", "--", None),
        (Shape::Code, "(555) 010-0199", "555.010.0199", Some(Equal)),
        (Shape::Code, "+1 555 010 0199", "5550100199", Some(Shortened)),
        (Shape::Code, "5550100199", "7281936450", Some(Unlike)),
        (Shape::Date, "1978-12-11", "11/12/78", Some(Slip)),
        (Shape::Amount, "12.50", "12.5", Some(Equal)),
        (Shape::Amount, "12.5", "1.25", Some(Unlike)),
        (Shape::Amount, "-3.5", "3.5", Some(Unlike)),
        (Shape::Amount, "$100.00", "96", Some(Low)),
        (Shape::Text, "Smith, John", "John Smith", Some(Slip)),
        (Shape::Text, "12 Acacia Avenue", "12 Acacia Av", Some(Shortened)),
        (Shape::Text, "Acme Tools", "Quill Books", Some(Unlike)),
    ];
    for (shape, a, b, expected) in cases {
        let (field, columns) = (Field { column: 0, shape, swaps: Vec::new(), is_title: false }, [column(&[a, b])]);
        assert_eq!(
            [(0, 1), (1, 0)].map(|(a, b)| field.compare(&columns, a, b).likeness()),
            [expected; 2],
            "{a} and {b}"
        );
    }
}

#[test]
fn a_value_in_another_field_counts_once() {
    let columns = [column(&["ann", "lee", "lee"]), column(&["lee", "ann", "day"])];
    let fields = [0, 1].map(|column| Field { column, shape: Shape::Name, swaps: vec![1 - column], is_title: false });
    let compare = |a, b| fields.each_ref().map(|field| field.compare(&columns, a, b).likeness().unwrap());
    assert_eq!(
        [compare(0, 1), compare(0, 2), compare(2, 0)],
        [[Swapped, Swapped], [Swapped, Unlike], [Swapped, Unlike]]
    );
}

#[test]
fn the_sample_stands_for_all_pairs_and_for_rare_agreements() {
    let mut random = StdRng::seed_from_u64(1);
    let row = |_| [20, 3000, 400_000].map(|values| random.random_range(0..values).to_string()).to_vec();
    let records = records(&Vec::from_iter((0..6000).map(row)));
    let (fields, profiles) = choose_fields(&records.columns);
    let sample = Sample::draw(&records, &fields, &profiles);
    let is_near = |estimate: f64, exact: f64| (estimate / exact - 1.0).abs() < 0.05;
    assert!(is_near(sample.pairs.iter().map(|pair| pair.weight).sum(), records.group_sizes()[1]));
    for (field, column) in records.columns.iter().enumerate() {
        let equal = sample.pairs.iter().enumerate().filter(|(pair, _)| sample.levels(*pair)[field].is_equal());
        let exact: u32 = column.values.iter().map(|value| value.count * (value.count - 1) / 2).sum();
        assert!(is_near(equal.map(|(_, pair)| pair.weight).sum(), exact.into()), "field {field}");
    }
}

#[test]
fn a_huge_block_costs_a_few_comparisons_for_each_record() {
    let records = records(&vec![vec!["same".to_owned()]; 20_000]);
    let (pairs, capped) = blocking::pairs(&records, &[vec![Part::Whole(0)]], false, |_, _| true);
    assert!(capped == 1 && (19_999..200_000).contains(&pairs.len()));
}

#[test]
fn households_stay_apart_with_or_without_duplicates_among_them() {
    for twice in [0, 150] {
        let (mut random, mut rows) = (StdRng::seed_from_u64(2), Vec::new());
        for _ in 0..400 {
            let shared = [word(&mut random), format!("{} {} road", random.random_range(1..99), word(&mut random))];
            for _ in 0..random.random_range(1..5) {
                let [year, month, day] = [1940..2010, 1..13, 1..29].map(|range| random.random_range(range));
                rows.push([&shared[..], &[word(&mut random), format!("{year}-{month:02}-{day:02}")]].concat());
            }
        }
        let people = rows.len() as u32;
        rows.extend_from_within(..twice);
        assert_eq!(clusters(&rows), Vec::from_iter((0..people).chain(0..twice as u32)), "{twice} duplicates");
    }
}

#[test]
fn fields_that_repeat_one_fact_are_no_sign_of_duplicates() {
    let mut random = StdRng::seed_from_u64(3);
    let towns: Vec<Vec<String>> = (0..300).map(|_| (0..4).map(|_| word(&mut random)).collect()).collect();
    let row = |_| [towns[random.random_range(0..300)].clone(), vec![word(&mut random), word(&mut random)]].concat();
    assert_eq!(clusters(&Vec::from_iter((0..1000).map(row))), Vec::from_iter(0..1000));
}

#[test]
fn records_that_differ_only_in_a_serial_number_stay_apart() {
    for count in [20, 120, 300, 1000] {
        let row = |n| vec![format!("Customer {n}"), format!("user{n}@example.com"), format!("555-{n:07}")];
        assert_eq!(clusters(&Vec::from_iter((0..count).map(row))), Vec::from_iter(0..count), "{count} records");
    }
}

#[test]
fn one_record_repeated_many_times_does_not_drown_the_other_duplicates() {
    let mut random = StdRng::seed_from_u64(4);
    let mut rows: Vec<Vec<String>> = (0..500).map(|_| (0..4).map(|_| word(&mut random)).collect()).collect();
    rows.extend_from_within(..50);
    rows.extend(vec![rows[99].clone(); 600]);
    assert_eq!(clusters(&rows), Vec::from_iter((0..500).chain(0..50).chain([99; 600])));
}

#[test]
fn a_value_is_a_placeholder_only_among_varied_ones() {
    let row = |n: usize| {
        [if n.is_multiple_of(2) { 0 } else { n }, n % 2, n % 5 / 3 * (n % 7), n].map(|n| n.to_string()).to_vec()
    };
    let records = records(&Vec::from_iter((0..1000).map(row)));
    assert_eq!(Vec::from_iter(records.columns.iter().map(Column::filled)), [500, 1000, 1000, 1000]);
}

#[test]
fn fields_that_differ_in_any_two_records_do_not_hide_the_duplicates() {
    let mut random = StdRng::seed_from_u64(5);
    let mut rows: Vec<Vec<String>> = (0..500).map(|_| vec![word(&mut random), word(&mut random)]).collect();
    rows.iter_mut().for_each(|row| row.push(format!("{}@{}.example.org", word(&mut random), word(&mut random))));
    rows.extend_from_within(..100);
    rows.iter_mut().for_each(|row| row.extend((0..5).map(|_| word(&mut random))));
    assert_eq!(clusters(&rows), Vec::from_iter((0..500).chain(0..100)));
}

/// A first name, a surname, an address, a birth date and a number.
fn person(random: &mut StdRng) -> Vec<String> {
    let [house, year, month, day, number] =
        [1..99, 1940..2010, 1..13, 1..29, 100_000_000..999_999_999].map(|range| random.random_range(range));
    let address = format!("{house} {} road", word(random));
    vec![word(random), word(random), address, format!("{year}-{month:02}-{day:02}"), number.to_string()]
}

#[test]
fn twins_and_namesakes_at_one_address_stay_apart_however_few_they_are() {
    for (families, twice) in [(3, 0), (3, 4), (20, 0), (20, 20), (300, 0), (300, 200)] {
        let (mut random, mut rows) = (StdRng::seed_from_u64(6), Vec::new());
        for family in 0..families {
            let (first, mut second) = (person(&mut random), person(&mut random));
            [1, 2, [0, 3, 1][family % 3]].into_iter().for_each(|field| second[field].clone_from(&first[field]));
            rows.extend([first, second, person(&mut random)]);
        }
        let people = rows.len() as u32;
        rows.extend_from_within(..twice);
        assert_eq!(clusters(&rows), Vec::from_iter((0..people).chain(0..twice as u32)), "{families} and {twice}");
    }
}

#[test]
fn a_common_name_and_town_single_nobody_out() {
    let mut random = StdRng::seed_from_u64(7);
    let names: Vec<String> = (0..150).map(|_| word(&mut random)).collect();
    let row = |_| {
        let (name, town) = (names[random.random_range(0..150)].clone(), names[random.random_range(0..40)].repeat(2));
        [vec![name, town], person(&mut random).split_off(1)].concat()
    };
    let mut rows: Vec<Vec<String>> = (0..500).map(row).collect();
    let thin = |n: usize| [vec![names[n % 20].clone(), names[0].repeat(2)], vec![String::new(); 4]].concat();
    rows.extend((0..100).map(thin));
    rows.extend_from_within(..100);
    assert_eq!(clusters(&rows), Vec::from_iter((0..600).chain(0..100)));
}

#[test]
fn the_titles_of_a_series_stay_apart() {
    for endings in [["", " 2", " 3"], [" disc 1", " disc 2", " disc 3"], [" i", " ii", " iii"]] {
        let (mut random, mut rows) = (StdRng::seed_from_u64(8), Vec::new());
        for artist in 0..200 {
            let title = format!("{} {} {}", word(&mut random), word(&mut random), word(&mut random));
            let count = if artist % 8 == 0 { 3 } else { 1 };
            rows.extend(endings[..count].iter().map(|ending| vec![format!("{title}{ending}"), artist.to_string()]));
        }
        assert_eq!(clusters(&rows), Vec::from_iter(0..rows.len() as u32), "{endings:?}");
    }
}

#[test]
fn one_person_sent_many_times_with_a_slip_each_is_one() {
    let mut random = StdRng::seed_from_u64(9);
    let mut rows: Vec<Vec<String>> = (0..100).map(|_| person(&mut random)).collect();
    for _ in 0..300 {
        let (mut copy, at) = (rows[0].clone(), random.random_range(3..7));
        copy[random.random_range(0..3)].replace_range(at..=at, &word(&mut random)[..1]);
        rows.push(copy);
    }
    assert_eq!(clusters(&rows), Vec::from_iter((0..100).chain([0; 300])));
}

#[test]
fn a_census_lets_two_records_be_weighed_without_the_rest() {
    let mut random = StdRng::seed_from_u64(10);
    let mut rows: Vec<Vec<String>> = (0..400).map(|_| person(&mut random)).collect();
    for (number, row) in rows.iter_mut().enumerate() {
        row[0] = format!("name{}", ["a", "b", "c", "d", "e"][number % 5]);
        row[3] = if number % 2 == 0 { "1900-01-01".into() } else { row[3].clone() };
    }
    rows[10][2] = rows[0][2].replace("road", "lane");
    rows.extend_from_within(100..200);
    let all = records(&rows);
    let matcher = Matcher::learn(&all, 5, None);
    let columns = (0..5).map(|field| column(&[&rows[0][field], &rows[10][field]])).collect();
    let two = Records::within(&all.census(&matcher).into_iter().collect(), columns, vec![0; 2]);
    let [among_all, alone] = [matcher.explain(&all, &[0], &[10]), matcher.explain(&two, &[0], &[1])];
    assert_eq!(among_all.fields[3].1, "empty");
    assert_eq!((among_all.fields, among_all.odds), (alone.fields, alone.odds));
}

#[test]
fn things_of_one_family_fleet_or_firm_stay_apart_where_there_are_no_duplicates() {
    type Member = fn(&mut StdRng, &[String], u32) -> Vec<String>;
    let sibling: Member = |random, home, _| {
        let name = format!("{} {}", word(random), home[1]);
        vec![name, format!("{} {}", home[0], home[1]), home[2].clone(), home[4].clone()]
    };
    let vehicle: Member = |random, owner, number| {
        let plate = random.random_range(1_000_000..9_999_999).to_string();
        vec![owner[0].clone(), owner[1].clone(), owner[3].clone(), format!("{}{number}", owner[4]), plate]
    };
    let colleague: Member = |random, firm, _| {
        let name = format!("{} {}", word(random), word(random));
        vec![name, format!("{} {}", firm[0], firm[1]), firm[2].clone(), firm[4].clone()]
    };
    for member in [sibling, vehicle, colleague] {
        let (mut random, mut rows) = (StdRng::seed_from_u64(11), Vec::new());
        for size in (0..300).map(|family| 1 + family % 3) {
            let shared = person(&mut random);
            rows.extend((0..size).map(|number| member(&mut random, &shared, number)));
        }
        assert_eq!(clusters(&rows), Vec::from_iter(0..rows.len() as u32), "{:?}", rows[0]);
    }
}

#[test]
fn stamps_of_any_shape_do_not_hide_the_duplicates() {
    let stamps: [fn(&mut StdRng) -> String; 5] = [
        |random| {
            let [day, hour, minute] = [10..29, 10..24, 10..60].map(|range| random.random_range(range));
            format!("2024-03-{day}T{hour}:{minute}:{}Z", random.random_range(10..60))
        },
        |random| {
            format!("{:08x}-{:04x}-{:012x}", random.random::<u32>(), random.random::<u16>(), random.random::<u32>())
        },
        |random| format!("Order {}", random.random_range(10_000..99_999)),
        |random| format!("https://shop.example/item/{}", random.random_range(10_000..99_999)),
        |random| Vec::from_iter((0..5).map(|_| word(random))).join(" "),
    ];
    for (stamp, has_date) in stamps.into_iter().flat_map(|stamp| [(stamp, true), (stamp, false)]) {
        let mut random = StdRng::seed_from_u64(12);
        let mut rows: Vec<Vec<String>> = (0..300).map(|_| person(&mut random)).collect();
        for row in rows.iter_mut().filter(|_| !has_date) {
            row[3] = format!("{}@{}.example.org", row[0], row[1]);
        }
        rows.extend_from_within(..60);
        rows.iter_mut().for_each(|row| row.push(stamp(&mut random)));
        assert_eq!(clusters(&rows), Vec::from_iter((0..300).chain(0..60)), "{:?}", rows[0]);
    }
}

#[test]
fn people_who_have_all_moved_are_still_duplicates() {
    let mut random = StdRng::seed_from_u64(13);
    let mut rows: Vec<Vec<String>> = (0..400).map(|_| person(&mut random)).collect();
    rows.iter_mut().for_each(|row| row.push(format!("{}@{}.example.org", word(&mut random), word(&mut random))));
    for number in 0..150 {
        let (mut moved, elsewhere) = (rows[number].clone(), person(&mut random));
        [2, 4].into_iter().for_each(|field| moved[field].clone_from(&elsewhere[field]));
        rows.push(moved);
    }
    assert_eq!(clusters(&rows), Vec::from_iter((0..400).chain(0..150)));
}

#[test]
fn duplicates_are_found_in_a_list_that_is_mostly_households() {
    let (mut random, mut rows) = (StdRng::seed_from_u64(14), Vec::new());
    for _ in 0..200 {
        let home = person(&mut random);
        rows.extend((0..4).map(|_| vec![word(&mut random), home[1].clone(), home[2].clone(), home[4].clone()]));
    }
    rows.extend_from_within(..100);
    assert_eq!(clusters(&rows), Vec::from_iter((0..800).chain(0..100)));
}

#[test]
fn titles_that_differ_in_one_common_word_stay_apart() {
    let (mut random, mut rows) = (StdRng::seed_from_u64(15), Vec::new());
    let brands = Vec::from_iter((0..20).map(|_| word(&mut random)));
    for line in 0..200 {
        let (brand, name, price) = (&brands[line % 20], word(&mut random), random.random_range(5..200));
        let kind = ["kettle", "lamp", "shirt"][line % 3];
        let variant = |colour| vec![format!("{brand} {name} {kind} {colour}"), brand.clone(), format!("{price}.99")];
        rows.extend(["red", "blue", "green"].map(variant).into_iter().take(1 + line % 3));
    }
    rows.extend_from_within(..150);
    assert_eq!(clusters(&rows), Vec::from_iter((0..399).chain(0..150)));
}

/// 600 people with an email address, a town and a postcode. The first 300 come again, as `copy` leaves them.
pub(super) fn people_and_copies(seed: u64, copy: impl Fn(usize, &mut [String], &[String])) -> Vec<Vec<String>> {
    let mut random = StdRng::seed_from_u64(seed);
    let towns = Vec::from_iter((0..30).map(|_| word(&mut random)));
    let mut someone = || {
        let (mut row, postcode) = (person(&mut random), random.random_range(0..240));
        row[2] = format!("{} {} road", random.random_range(1..200), towns[random.random_range(0..30)]);
        row.extend([format!("{}.{}@example.org", row[0], row[1]), towns[postcode / 8].clone()]);
        row.push((10_000 + 100 * (postcode / 8) + postcode % 8).to_string());
        row
    };
    let mut rows = Vec::from_iter((0..600).map(|_| someone()));
    rows.extend_from_within(..300);
    rows[600..].iter_mut().enumerate().for_each(|(number, row)| copy(number, row, &someone()));
    rows
}

#[test]
fn records_that_share_an_identity_merge_or_reach_review() {
    let half_moved = people_and_copies(16, |number, row, other| {
        if number % 2 == 0 {
            [2, 4, 6, 7].into_iter().for_each(|field| row[field].clone_from(&other[field]));
        }
    });
    let only_email =
        people_and_copies(17, |_, row, _| [0, 1, 2, 3, 4, 6, 7].into_iter().for_each(|at| row[at].clear()));
    for rows in [half_moved, only_email] {
        let (clusters, doubts) = resolve(&rows);
        assert_eq!(clusters[..600], Vec::from_iter(0..600));
        assert!(
            (0..300).all(|first| clusters[first as usize + 600] == first || doubts.contains(&[first, first + 600]))
        );
        assert!(doubts.iter().all(|[a, b]| a + 600 == *b));
    }
}
