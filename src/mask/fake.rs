//! Values that look real and are not. Changing a list would change the masks of every lake.

use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate};

use super::MaskKey;
use super::Run;
use super::permutation::Ranked;
use crate::model::Mask;

type Words = LazyLock<Vec<&'static str>>;

fn words(list: &'static str) -> Vec<&'static str> {
    list.split_whitespace().collect()
}

static GIVEN_NAMES: Words = LazyLock::new(|| {
    words(
        "Abel Adele Aiko Alba Amara Amir Anders Anika Arlo Asha Astrid Basil Beatriz Bodhi Bruno Calla Camilo Carys \
         Cato Celia Chidi Clara Cyrus Dalia Dario Delia Dev Dina Edda Elias Elif Emeka Enzo Esme Ewan Farah Felix \
         Fern Finn Freya Gael Gemma Gita Goran Greta Hana Hugo Ida Idris Ilan Imani Ines Ivo Jade Jasper Joao Juno \
         Kai Kamala Keira Kenji Kofi Lars Leila Lena Levi Lucia Mae Malik Marta Mateo Mei Milo Mira Nadia Nico Nia \
         Noor Odile Omar Oona Oscar Otto Paloma Pavel Petra Priya Quinn Rafa Rania Ravi Remy Rhea Rohan Rosa Sami \
         Sana Selma Silas Sofia Soren Talia Tariq Teo Thea Tomas Ugo Uma Una Vera Viggo Vikram Wanda Wei Willa Wren \
         Xavier Ximena Yara Yusuf Yuki Yves Zadie Zain Zara Zeno Zoe Zuri",
    )
});

/// Family names and towns are made of a start and an ending, which gives a thousand from two short lists.
static STARTS: Words = LazyLock::new(|| {
    words(
        "Alder Amber Ash Bar Beech Birch Black Brad Bram Brook Cald Carl Clay Cole Cran Dun East Elm Ever Fair Fen \
         Gar Glen Gold Green Hal Hart Haw Hazel Hol Iron Kel King Lang Lark Lind Lock Mar Mead Mill Moor New Nor Oak \
         Pem Pen Rad Raven Red Rose Rush Sand Shel Stan Stone Thorn Under Wake Wel West Whit Win Wood Yar",
    )
});
static FAMILY_ENDINGS: Words = LazyLock::new(|| {
    words(
        "berg by croft er field ford gren ham ley low man more quist ridge sen shaw son stein ton well win wood worth",
    )
});
static TOWN_ENDINGS: Words = LazyLock::new(|| {
    words("borough bridge bury chester dale gate haven hurst mouth port side stead vale view ville wick")
});
static STREETS: Words = LazyLock::new(|| words("Avenue Close Court Drive Lane Road Street Way"));
static TRADES: Words = LazyLock::new(|| {
    words("Analytics Brewing Builders Foods Freight Holdings Labs Media Metals Motors Partners Supply Systems Textiles")
});
static LEGAL_FORMS: Words = LazyLock::new(|| words("Co Group Inc LLC Ltd"));

/// Spends a number's bits on choices.
struct Chooser(u64);

impl Chooser {
    fn below(&mut self, count: usize) -> usize {
        let product = u128::from(self.0) * count as u128;
        self.0 = product as u64;
        (product >> 64) as usize
    }

    fn word(&mut self, words: &Words) -> &'static str {
        words[self.below(words.len())]
    }

    fn digit(&mut self, least: usize) -> &'static str {
        &"0123456789"[least + self.below(10 - least)..][..1]
    }
}

/// Writes the fake for a value, which is never the value itself.
pub(super) fn text(mask: Mask, key: &MaskKey, value: &str, fake: &mut String) {
    let mut bits = key.choices(value);
    loop {
        compose(mask, bits, fake);
        if !fake.eq_ignore_ascii_case(value) {
            return;
        }
        fake.clear();
        bits = key.choices(&format!("{bits}"));
    }
}

fn compose(mask: Mask, bits: u128, fake: &mut String) {
    let mut pick = Chooser(bits as u64);
    let (given, start, ending) = (pick.word(&GIVEN_NAMES), pick.word(&STARTS), pick.word(&FAMILY_ENDINGS));
    match mask {
        Mask::FakeFirstName => fake.push_str(given),
        Mask::FakeLastName => fake.extend([start, ending]),
        Mask::FakeEmail => {
            fake.extend([given, ".", start, ending, "."]);
            fake.make_ascii_lowercase();
            // With these 60 bits, a billion addresses are unlikely to have two alike.
            let letter =
                |at: u32| char::from(b"abcdefghijklmnopqrstuvwxyz234567"[(bits >> (64 + 5 * at)) as usize % 32]);
            fake.extend((0..12).map(letter));
            fake.push_str("@example.com");
        }
        Mask::FakePhone => {
            fake.extend(["+1-", pick.digit(2), pick.digit(0), pick.digit(2), "-555-01", pick.digit(0), pick.digit(0)]);
        }
        Mask::FakeAddress => {
            fake.extend([pick.digit(1), pick.digit(0), pick.digit(0), " ", start, ending, " ", pick.word(&STREETS)]);
        }
        Mask::FakeCity => fake.extend([start, pick.word(&TOWN_ENDINGS)]),
        Mask::FakeCompany => fake.extend([start, ending, " ", pick.word(&TRADES), " ", pick.word(&LEGAL_FORMS)]),
        _ => fake.extend([given, " ", start, ending]),
    }
}

/// A day among those of its year. One that no calendar has is its own year.
pub(super) fn rank_of_date(day: i32) -> (Ranked, Run) {
    let in_year = |date: NaiveDate| (date.ordinal0(), 365 + u128::from(date.leap_year()), date.year().cast_unsigned());
    let (rank, size, year) = NaiveDate::from_epoch_days(day).map_or((0, 1, 0), in_year);
    (Ranked { rank: rank.into(), size, tweak: year.into() }, Run { first: i128::from(day) - i128::from(rank), step: 1 })
}
