use rand::prelude::*;

use super::*;

const METHODS: [Method; 5] =
    [Method::JaroWinkler, Method::Levenshtein, Method::Bigram, Method::Trigram, Method::Soundex];

/// Two texts, the second a few edits from the first, of any length and from a small or a mixed alphabet.
fn near_pair(rng: &mut StdRng) -> (String, String) {
    let alphabet = ["ab", "abcAB", "abcdefghijklmnopqrstuvwxyz 0123456789-", "aeéÉßsSжЖ¿ŉ中"].choose(rng).unwrap();
    let alphabet: Vec<char> = alphabet.chars().collect();
    let longest = *[3, 8, 20, 150].choose(rng).unwrap();
    let first: Vec<char> = (0..rng.random_range(1..=longest)).map(|_| *alphabet.choose(rng).unwrap()).collect();
    let mut second = first.clone();
    for _ in 0..rng.random_range(0..2 + longest / 3) {
        let (at, other) = (rng.random_range(0..second.len()), rng.random_range(0..second.len()));
        match rng.random_range(0..4) {
            0 => second.insert(at, *alphabet.choose(rng).unwrap()),
            1 if second.len() > 1 => drop(second.remove(at)),
            2 => second.swap(at, other),
            _ => second[at] = *alphabet.choose(rng).unwrap(),
        }
    }
    (first.into_iter().collect(), second.into_iter().collect())
}

fn plain_jaro_winkler(a: &[char], b: &[char]) -> f64 {
    let reach = (a.len().max(b.len()) / 2).saturating_sub(1);
    let (mut taken, mut matched) = (vec![false; a.len()], Vec::new());
    for (j, character) in b.iter().enumerate() {
        if let Some(i) =
            (j.saturating_sub(reach)..a.len().min(j + reach + 1)).find(|i| !taken[*i] && a[*i] == *character)
        {
            taken[i] = true;
            matched.push(character);
        }
    }
    if matched.is_empty() {
        return 0.0;
    }
    let in_order = a.iter().zip(taken).filter(|(_, taken)| *taken);
    let swaps = (in_order.zip(&matched).filter(|((ours, _), theirs)| ours != *theirs).count() / 2) as f64;
    let common = matched.len() as f64;
    let jaro = (common / a.len() as f64 + common / b.len() as f64 + (common - swaps) / common) / 3.0;
    let prefix = a.iter().zip(b).take(4).take_while(|(ours, theirs)| ours == theirs).count() as f64;
    if jaro > 0.7 { jaro + prefix * 0.1 * (1.0 - jaro) } else { jaro }
}

fn plain_levenshtein(a: &[char], b: &[char]) -> f64 {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, ours) in a.iter().enumerate() {
        let mut next = vec![i + 1];
        for (j, theirs) in b.iter().enumerate() {
            next.push((row[j] + usize::from(ours != theirs)).min(row[j + 1] + 1).min(next[j] + 1));
        }
        row = next;
    }
    1.0 - row[b.len()] as f64 / a.len().max(b.len()) as f64
}

fn plain_bigram(a: &[char], b: &[char]) -> f64 {
    let mut unmatched: Vec<_> = grams(b, 2).collect();
    let total = grams(a, 2).count() + unmatched.len();
    let common =
        grams(a, 2).filter_map(|run| Some(unmatched.remove(unmatched.iter().position(|other| *other == run)?)));
    2.0 * common.count() as f64 / total as f64
}

#[test]
fn known_scores() {
    for (method, a, b, expected) in [
        (Method::JaroWinkler, "Bobby", "BOB", 0.9067),
        (Method::JaroWinkler, "martha", "marhta", 0.9611),
        (Method::JaroWinkler, "ab", "céd", 0.0),
        (Method::Levenshtein, "kitten", "sitting", 0.5714),
        (Method::Levenshtein, "Straße", "STRASSE", 1.0),
        (Method::Bigram, "night", "nacht", 0.25),
        (Method::Trigram, "abcd", "abce", 0.5),
        (Method::Trigram, "ab", "AB", 1.0),
        (Method::Soundex, "Robert", "Rupert", 1.0),
        (Method::Soundex, "¿", "¡", 0.0),
        (Method::Soundex, "Жук", "жук", 1.0),
    ] {
        assert!((score(method, a, b) - expected).abs() < 5e-5, "{method:?} of {a} and {b}");
    }
}

#[test]
fn soundex_codes() {
    for (name, code) in [("ASHCRAFT", b"A261"), ("TYMCZAK", b"T522"), ("PFISTER", b"P236"), ("O'LEE", b"O400")] {
        assert_eq!(soundex(name.chars()), Some(*code), "{name}");
    }
    assert_eq!(soundex("¿".chars()), None);
}

#[test]
fn scores_equal_their_plain_definitions() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let (a, b) = near_pair(&mut rng);
        let [upper_a, upper_b] = [&a, &b].map(|text| text.to_uppercase().chars().collect::<Vec<_>>());
        assert_eq!(equal_in_upper_case(&a, &b), upper_a == upper_b);
        for (method, plain) in [
            (Method::JaroWinkler, plain_jaro_winkler(&upper_a, &upper_b)),
            (Method::Levenshtein, plain_levenshtein(&upper_a, &upper_b)),
            (Method::Bigram, plain_bigram(&upper_a, &upper_b)),
        ] {
            assert!((score(method, &a, &b) - plain).abs() < 1e-12, "{method:?} of {a} and {b}");
        }
    }
}

#[test]
fn a_sketch_rules_out_most_unlike_pairs_and_no_like_one() {
    let mut rng = StdRng::seed_from_u64(2);
    let pairs: Vec<_> = (0..2000).map(|_| near_pair(&mut rng)).collect();
    for method in METHODS {
        let sketch = |text: &str| sketch(method, text);
        let seconds: Vec<_> = pairs.iter().map(|(_, b)| sketch(b)).collect();
        let scored: Vec<_> = pairs.iter().map(|(a, b)| (sketch(a), score(method, a, b))).collect();
        for at_least in [0.3, 0.5, 0.75, 0.8, 0.88, 0.95, 1.0] {
            let threshold = Threshold::new(method, at_least);
            for (((first, score), second), pair) in scored.iter().zip(&seconds).zip(&pairs) {
                assert!(
                    *score < at_least - 1e-9 || threshold.admits(*first, *second),
                    "{method:?} {at_least} {pair:?}"
                );
                assert!(!threshold.admits(*first, 0) && !threshold.admits(0, *second));
            }
            let (probe, mut admitted) = (sketch("abcab"), Vec::new());
            threshold.sift(probe, &seconds, &mut admitted);
            assert!(admitted.iter().copied().eq((0..2000).filter(|at| threshold.admits(probe, seconds[*at as usize]))));
            assert!(at_least < 0.88 || admitted.len() < 500, "{method:?} {at_least} admits {}", admitted.len());
        }
    }
}

#[test]
fn the_quick_paths_for_ascii_equal_the_general_ones() {
    let mut rng = StdRng::seed_from_u64(3);
    let every_byte = (0..=127u8).map(|byte| char::from(byte).to_string().repeat(1 + usize::from(byte) % 19));
    let mut hashes = std::collections::HashMap::new();
    for text in every_byte.chain((0..5000).map(|_| near_pair(&mut rng).0)) {
        let upper = text.to_uppercase();
        let characters: Vec<char> = upper.chars().collect();
        assert_eq!(sketch(Method::JaroWinkler, &text), sketch::sketch_characters(Method::JaroWinkler, &characters));
        assert_eq!(hash_in_upper_case(&text), hash(upper.as_bytes()), "{text:?}");
        assert_eq!(*hashes.entry(hash_in_upper_case(&text)).or_insert(upper.clone()), upper);
    }
}

#[test]
fn stored_digests_stay_the_same() {
    let sketches = METHODS.map(|method| sketch(method, "12 Rue de l'Église"));
    let hashes = ["", "abc", "abcde", "abcdefghijk", "Ada.Lovelace.1815@analytical.example"].map(hash_in_upper_case);
    let all = hash(&sketches.into_iter().chain(hashes).flat_map(u64::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(
        all, 0xab8ada7d27333445,
        "lakes hold these: raise the hub's DIGEST_VERSION, and then change this number"
    );
}
