//! Learning the weights from a sample with no labels, by expectation and maximisation.

use rayon::prelude::*;

use super::character::{Character, is_name};
use super::column::Profile;
use super::coupling::{Dependence, facts, sum_of_facts};
use super::kinship::{self, Hidden};
use super::level::{Grade, Level, Likeness};
use super::relatives::Relatives;
use super::sample::Sample;
use super::shares::{Count, Seen, Shares};
use super::weights::{Evidence, Kinship, Weights, ratio};

const MOST_ROUNDS: usize = 24;
/// Couplings change slowly and cost most, so they are measured once in so many rounds.
const ROUNDS_PER_COUPLING: usize = 4;
/// Rounds end once fewer than this share of the related pairs change kinship.
const SETTLED: f64 = 0.002;
const MOST_KINSHIPS: usize = 10;
/// Pairs that would have lower odds than this even if nothing spoke against them are unrelated from the start.
const HOPELESS: f32 = -8.0;
/// Later, so are those under these odds, if they are less likely than [`RULED_OUT`] to be related.
const UNCONVINCING: f32 = 12.0;
const RULED_OUT: f32 = 1e-4;

/// Pairs are plainly related if they agree on this many times the bits that single a record out.
pub(super) const PLAIN_IDENTITIES: f64 = 2.0;
const PLAINEST_PAIRS: usize = 100;

/// How much commoner look-alikes may be across overlapping sources than within them.
pub(super) const LOOK_ALIKES_ACROSS: f64 = 1.2;
/// The least share of a source that is taken to have no duplicate in another.
const LEAST_UNMATCHED: f64 = 0.2;

/// What the records are like, as far as learning needs to know.
pub(super) struct Population<'a> {
    pub profiles: &'a [Profile],
    pub records: usize,
    /// How many pairs each group has.
    pub groups: Vec<f64>,
    /// How many records each source has.
    pub sources: Vec<f64>,
}

/// What a kinship's shares in one field are held to. Left free, a kinship drifts towards whatever else is common.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    Free,
    /// They stay as assumed.
    Assumed,
    /// The values are unlike in at most this share of the pairs.
    UnlikeAtMost(f64),
    /// They agree firmly in at least this share.
    FirmAtLeast(f64),
    /// They are as alike as those of duplicates.
    Agrees,
    /// They agree firmly only by chance.
    Differs,
    /// They are no more alike than any two.
    Chance,
}

/// What learning keeps about a kinship beside its weights.
#[derive(Clone)]
pub(super) struct Kin {
    /// For each field, the shares that are assumed where few pairs are seen, and those now believed.
    assumed: Vec<Shares>,
    pub shares: Vec<Shares>,
    /// For each field.
    pub bounds: Vec<Bound>,
    /// For each field, whatever its bound.
    pub seen: Vec<Seen>,
    /// How many pairs of each group it has.
    pub pairs: Vec<f64>,
}

pub(super) struct Learner<'a> {
    pub sample: &'a Sample,
    pub population: &'a Population<'a>,
    pub weights: Weights,
    pub kin: Vec<Kin>,
    /// The pairs that may be related, with the probability of each kinship.
    pub open: Vec<(usize, [f32; MOST_KINSHIPS])>,
    /// For each field, the pairs at each level, and their shares.
    all: Vec<Vec<Count>>,
    pub by_chance: Vec<Shares>,
    /// For each field, the first of those that tell the same fact, as the parts and the whole of a name do.
    pub facts: Vec<usize>,
    /// Whether the duplicates come from the overlap of sources that have few of their own. Look-alikes are about as
    /// common within such a source as across two, so whatever is commoner across is duplicates.
    is_overlap: bool,
    /// Among the pairs that are not open.
    dependence: Dependence,
}

/// The weights, and for each sampled pair that may be one thing, the probability that it is.
pub(super) fn learn(sample: &Sample, population: &Population) -> (Weights, Relatives, Vec<(usize, f64)>) {
    let mut learner = Learner::new(sample, population);
    learner.converge();
    learner.set_kin_apart();
    learner.check_duplicates();
    let matches = learner.believed(|kinship| kinship.is_same);
    let relatives = Relatives::learn(&learner, &matches);
    if learner.is_overlap {
        let plain = matches.iter().filter(|(_, probability)| *probability > 0.9).map(|(pair, _)| &sample.pairs[*pair]);
        let gain = population.gain_from_matching(plain.filter(|pair| pair.group == 0).map(|pair| pair.weight).sum());
        for kinship in learner.weights.kinships.iter_mut().filter(|kinship| kinship.is_same) {
            kinship.priors[0] += gain;
        }
    }
    (learner.weights, relatives, matches)
}

impl Population<'_> {
    /// A record that has its one duplicate in another source takes no second. So once the `plain` pairs across sources
    /// are joined, a look-alike among the records that are left is likelier, by this many bits, to be a duplicate.
    fn gain_from_matching(&self, plain: f64) -> f32 {
        let unmatched = |other: f64| (1.0 - plain / self.groups[0] * other).max(LEAST_UNMATCHED);
        let pairs = self.sources.iter().enumerate().flat_map(|(at, a)| self.sources[..at].iter().map(move |b| (a, b)));
        let left: f64 = pairs.map(|(a, b)| a * unmatched(*b) * b * unmatched(*a)).sum();
        (self.groups[0] / left).log2() as f32
    }
}

/// Learning starts from one pair of duplicates for every five records.
fn first_prior(records: usize) -> f32 {
    (0.4 / records.max(1) as f32).log2()
}

impl<'a> Learner<'a> {
    fn new(sample: &'a Sample, population: &'a Population) -> Self {
        let profiles = population.profiles;
        let mut all = vec![vec![Count::default(); Level::COUNT + 1]; profiles.len()];
        for (number, pair) in sample.pairs.iter().enumerate() {
            all.iter_mut()
                .zip(sample.levels(number))
                .for_each(|(counts, level)| counts[level.index()].add(1.0, pair.weight));
        }
        let by_chance: Vec<_> = all.iter().map(|all| Shares::by_chance(all)).collect();
        let assumed: Vec<_> =
            by_chance.iter().zip(profiles).map(|(chance, profile)| Shares::assumed(chance, &profile.bands)).collect();
        let kin = vec![Kin {
            shares: assumed.clone(),
            assumed,
            seen: Vec::new(),
            bounds: vec![Bound::Free; profiles.len()],
            pairs: vec![0.0; population.groups.len()],
        }];
        let priors = vec![first_prior(population.records); population.groups.len()];
        let kinships = vec![Kinship { is_same: true, priors, fields: Vec::new() }];
        let weights = Weights { kinships, couplings: vec![Default::default(); profiles.len()] };
        let dependence = Dependence::new(profiles);
        let mut learner = Self {
            sample,
            population,
            weights,
            kin,
            open: Vec::new(),
            all,
            by_chance,
            facts: Vec::new(),
            is_overlap: false,
            dependence,
        };
        learner.update_weights();
        learner.open = (0..sample.pairs.len()).map(|pair| (pair, [0.0; MOST_KINSHIPS])).collect();
        learner.close(HOPELESS);
        learner.facts = facts(&learner.dependence.couplings(&learner.all, &learner.by_chance));
        for field in learner.fields_of_the_record() {
            learner.dependence.overlook(field);
        }
        learner.update_couplings();
        learner.close(HOPELESS);
        learner
    }

    /// The fields on which even the most plainly related pairs agree only by chance, such as when each was entered.
    fn fields_of_the_record(&self) -> Vec<usize> {
        let (duplicates, mut evidence) = (&self.weights.kinships[0], Vec::new());
        let strength = |(pair, _): &(usize, _)| {
            duplicates.weigh(self.sample.levels(*pair), &mut evidence);
            (sum_of_facts(&self.facts, |field| evidence[field].weight.into()), *pair)
        };
        let least = PLAIN_IDENTITIES * (self.population.records as f64).log2();
        let mut plainest: Vec<_> = self.open.iter().map(strength).filter(|(bits, _)| *bits > least).collect();
        plainest.sort_by(|a, b| b.0.total_cmp(&a.0));
        plainest.truncate(PLAINEST_PAIRS);
        let is_at_chance = |field: &usize| {
            let levels = plainest
                .iter()
                .map(|(_, pair)| self.sample.levels(*pair)[*field])
                .filter(|level| *level != Level::MISSING);
            let (firm, present) =
                (levels.clone().filter(|level| level.is_firm()).count() as f64, levels.count() as f64);
            present > 2.0 && firm / present < self.by_chance[*field].of(Level::is_firm) + 0.25
        };
        (0..self.facts.len()).filter(is_at_chance).collect()
    }

    /// Finds the kinships among what were taken for duplicates, and leaves room for those that the checks may add.
    fn set_kin_apart(&mut self) {
        while self.kin.len() < MOST_KINSHIPS - 3 {
            let Some(hidden) = kinship::find(self) else { break };
            self.split_off(hidden);
        }
        if let Some(hidden) = kinship::find_other_titles(self) {
            self.split_off(hidden);
        }
        kinship::judge(self);
    }

    /// Makes sure that what is left behaves as duplicates do.
    fn check_duplicates(&mut self) {
        while self.kin.len() < MOST_KINSHIPS {
            let Some(weak) = kinship::mistaken_for_duplicates(self) else { break };
            self.start_again(weak);
        }
        self.is_overlap = kinship::is_overlap(self);
        if self.is_overlap {
            // The contrast between the groups now tells how alike duplicates are, so it need not be assumed.
            for bound in self.kin[0].bounds.iter_mut().filter(|bound| matches!(bound, Bound::FirmAtLeast(_))) {
                *bound = Bound::Free;
            }
            self.converge();
        }
        match kinship::bound_duplicates(self).filter(|_| self.kin.len() < MOST_KINSHIPS) {
            Some(neighbours) => self.split_off(neighbours),
            None => self.converge(),
        }
    }

    /// The pairs that may be of the `chosen` kinships, with the probability that they are.
    pub(super) fn believed(&self, chosen: fn(&Kinship) -> bool) -> Vec<(usize, f64)> {
        let probability = |(pair, beliefs): &(usize, [f32; MOST_KINSHIPS])| {
            let beliefs = self.weights.kinships.iter().zip(beliefs).filter(|(kinship, _)| chosen(kinship));
            (*pair, beliefs.map(|(_, belief)| f64::from(*belief)).sum::<f64>())
        };
        self.open.iter().map(probability).filter(|(_, probability)| *probability > 0.05).collect()
    }

    /// Closes the pairs that are not believed to be related, and whose odds would be under `bar` even if nothing spoke
    /// against them.
    fn close(&mut self, bar: f32) {
        let (duplicates, mut evidence) = (&self.weights.kinships[0], Vec::new());
        let prior = first_prior(self.population.records);
        let is_hopeless = |(pair, beliefs): &mut (usize, [f32; MOST_KINSHIPS])| {
            duplicates.weigh(self.sample.levels(*pair), &mut evidence);
            let at_best: f32 = self.weights.counted(duplicates, &evidence).map(|weight| weight.max(0.0)).sum();
            // Closing more pairs of one group than of another would make a kinship seem to belong to the other.
            let in_likeliest_group = |(kinship, belief): (&Kinship, &f32)| {
                belief * (kinship.likeliest_prior() - kinship.priors[self.sample.pairs[*pair].group]).exp2()
            };
            prior + at_best < bar
                && self.weights.kinships.iter().zip(&*beliefs).map(in_likeliest_group).sum::<f32>() < RULED_OUT
        };
        for (pair, _) in self.open.extract_if(.., is_hopeless) {
            self.dependence.add(self.sample.levels(pair), 1.0, self.sample.pairs[pair].weight);
        }
    }

    fn split_off(&mut self, Hidden { within, bounds, share }: Hidden) {
        let (mut kin, mut kinship) = (self.kin[within].clone(), self.weights.kinships[within].clone());
        for (field, bound) in bounds.iter().enumerate() {
            match bound {
                Bound::Differs if within == 0 => {
                    self.kin[0].shares[field] = kin.shares[field].bounded(Level::is_firm, 0.85, 1.0)
                }
                Bound::Agrees => kin.shares[field] = self.kin[0].shares[field].clone(),
                _ => {}
            }
            kin.shares[field] = self.held(&kin.shares[field], field, *bound, 0.0);
        }
        kinship.is_same = false;
        // It starts as common in every group, so that it is rare within sources only if the pairs say so.
        let prior = kinship.likeliest_prior() + share.log2();
        kinship.priors.fill(prior);
        self.weights.kinships[within].priors.iter_mut().for_each(|prior| *prior += (1.0 - share).max(0.01).log2());
        self.kin.push(Kin { assumed: kin.shares.clone(), bounds, ..kin });
        self.weights.kinships.push(kinship);
        self.update_weights();
        self.converge();
    }

    /// Makes what was taken for duplicates a kinship of different things, and looks for any that do agree on `weak`.
    fn start_again(&mut self, weak: Vec<usize>) {
        self.kin.push(self.kin[0].clone());
        self.weights.kinships.push(self.weights.kinships[0].clone());
        for (kin, kinship) in self.kin.iter_mut().zip(&mut self.weights.kinships).skip(1) {
            kin.assumed.clone_from(&kin.shares);
            kin.bounds.fill(Bound::Free);
            kinship.is_same = false;
        }
        // Households may outnumber the duplicates, but must leave them those whose names agree.
        let (demoted, profiles) = (self.kin.len() - 1, self.population.profiles);
        let is_household = Character::of(&self.kin[0], self).shares_only_an_address();
        for field in weak.iter().filter(|field| is_household && is_name(&profiles[**field])) {
            self.kin[demoted].bounds[*field] = Bound::Differs;
        }
        self.weights.kinships[0].priors.iter_mut().for_each(|prior| *prior -= 5.0);
        let duplicates = &mut self.kin[0];
        for field in (0..profiles.len()).filter(|field| is_household && !weak.contains(field)) {
            duplicates.assumed[field].clone_from(&duplicates.shares[field]);
        }
        for field in weak {
            duplicates.assumed[field] = duplicates.assumed[field].bounded(Level::is_firm, 0.97, 1.0);
        }
        duplicates.shares.clone_from(&duplicates.assumed);
        duplicates.bounds.fill(Bound::Assumed);
        self.update_weights();
        self.converge();
    }

    /// `pairs` is how many the kinship has.
    fn held(&self, shares: &Shares, field: usize, bound: Bound, pairs: f64) -> Shares {
        match bound {
            Bound::Free => shares.clone(),
            Bound::Assumed => self.kin[0].assumed[field].clone(),
            Bound::UnlikeAtMost(most) => shares.bounded(|level| level.grade().is_none(), 0.0, most),
            Bound::FirmAtLeast(least) => shares.bounded(Level::is_firm, least, 1.0),
            Bound::Agrees => shares.with_likenesses_of(&self.kin[0].shares[field]),
            Bound::Chance => self.by_chance[field].clone(),
            Bound::Differs => {
                // However many its pairs, it has room for only a few of the duplicates.
                let slack = (0.05 * self.kin[0].pairs.iter().sum::<f64>() / pairs.max(1.0)).min(0.05);
                shares.bounded(Level::is_firm, 0.0, self.by_chance[field].of(Level::is_firm) + slack)
            }
        }
    }

    fn converge(&mut self) {
        for round in 1..=MOST_ROUNDS {
            let moved = self.update_beliefs();
            self.update_priors();
            self.update_shares();
            self.update_weights();
            if round % ROUNDS_PER_COUPLING == 0 || round == 1 {
                if moved < SETTLED && round > 1 {
                    break;
                }
                self.update_couplings();
            }
        }
        self.close(UNCONVINCING);
    }

    /// Returns the share of the related pairs that changed kinship.
    fn update_beliefs(&mut self) -> f64 {
        let (sample, weights) = (self.sample, &self.weights);
        let believe = |evidence: &mut Vec<Evidence>, (pair, beliefs): &mut (usize, [f32; MOST_KINSHIPS])| {
            let mut odds = [0.0; MOST_KINSHIPS];
            for (odds, kinship) in odds.iter_mut().zip(&weights.kinships) {
                kinship.weigh(sample.levels(*pair), evidence);
                *odds =
                    ratio(kinship.priors[sample.pairs[*pair].group] + weights.counted(kinship, evidence).sum::<f32>());
            }
            let total = 1.0 + odds.iter().sum::<f64>();
            let before = std::mem::replace(beliefs, odds.map(|odds| (odds / total) as f32));
            beliefs.iter().zip(before).map(|(now, before)| (now - before).abs()).sum::<f32>()
        };
        let moved: Vec<f32> = self.open.par_iter_mut().with_min_len(1024).map_init(Vec::new, believe).collect();
        let related: f64 = self.open.iter().map(|(_, beliefs)| f64::from(beliefs.iter().sum::<f32>())).sum();
        moved.into_iter().map(f64::from).sum::<f64>() / (1.0 + related)
    }

    fn update_priors(&mut self) {
        self.kin.iter_mut().for_each(|kin| kin.pairs.fill(0.0));
        for (pair, beliefs) in &self.open {
            let pair = &self.sample.pairs[*pair];
            self.kin
                .iter_mut()
                .zip(beliefs)
                .for_each(|(kin, belief)| kin.pairs[pair.group] += pair.weight * f64::from(*belief));
        }
        // The sample may have missed about this many, so none is never certain.
        let unseen = 0.5 / self.sample.share.powi(2);
        let groups = &self.population.groups;
        for (kinship, kin) in self.weights.kinships.iter_mut().zip(&self.kin) {
            let overall = (kin.pairs.iter().sum::<f64>() + unseen) / groups.iter().sum::<f64>().max(1.0);
            for (group, pairs) in groups.iter().enumerate() {
                let related: f64 = self.kin.iter().map(|kin| kin.pairs[group]).sum();
                // A group of few pairs is taken to be like the rest.
                let unrelated = (pairs - related).max(0.5 * pairs) + unseen / overall;
                kinship.priors[group] = ((kin.pairs[group] + unseen) / unrelated).log2() as f32;
            }
            if self.is_overlap && !kinship.is_same {
                let within = (kin.pairs[1..].iter().sum::<f64>() + unseen) / groups[1..].iter().sum::<f64>().max(1.0);
                kinship.priors[0] = kinship.priors[0].min((LOOK_ALIKES_ACROSS * within).log2() as f32);
            }
        }
    }

    /// The pairs at each level of a field, by the probability that `belief` picks for each.
    fn count(&self, field: usize, belief: impl Fn(&[f32]) -> f32) -> Vec<Count> {
        let mut counts = vec![Count::default(); Level::COUNT + 1];
        for (pair, beliefs) in &self.open {
            counts[self.sample.levels(*pair)[field].index()]
                .add(f64::from(belief(beliefs)), self.sample.pairs[*pair].weight);
        }
        counts
    }

    fn update_shares(&mut self) {
        for number in 0..self.kin.len() {
            let kin = &self.kin[number];
            let update = |(field, assumed): (usize, &Shares)| {
                let seen = self.count(field, |beliefs| beliefs[number]);
                let held = self.held(&assumed.updated(&seen), field, kin.bounds[field], kin.pairs.iter().sum());
                (held, Seen::of(&seen))
            };
            (self.kin[number].shares, self.kin[number].seen) = kin.assumed.par_iter().enumerate().map(update).unzip();
        }
    }

    fn update_weights(&mut self) {
        let unrelated: Vec<_> = (0..self.all.len()).into_par_iter().map(|field| self.unrelated(field)).collect();
        for (kinship, kin) in self.weights.kinships.iter_mut().zip(&self.kin) {
            let weigh = |(field, shares): (usize, &Shares)| {
                shares.weights(&self.all[field], &unrelated[field], &self.population.profiles[field], kinship.is_same)
            };
            kinship.fields = kin.shares.iter().enumerate().map(weigh).collect();
        }
    }

    /// How many unrelated pairs each level of a field has.
    fn unrelated(&self, field: usize) -> Vec<f64> {
        let (profiles, related) = (self.population.profiles, self.count(field, |beliefs| beliefs.iter().sum()));
        // With no second field to check it by, one that is nearly unique is taken at its word.
        let stands_alone =
            profiles[field].is_nearly_unique() && profiles.iter().filter(|profile| profile.bits > 2.0).count() == 1;
        let is_word = |level: Level| {
            level.grade() == Some(Grade::Rare)
                || profiles[field].length > 15.0 && level.likeness() == Some(Likeness::Slip) && !level.parts_conflict()
        };
        let unrelated = |level: Level| {
            let all = self.all[field][level.index()].pairs;
            (all - related[level.index()].pairs)
                .clamp(0.0, if stands_alone && is_word(level) { 0.05 * all } else { all })
        };
        Level::all().map(unrelated).collect()
    }

    fn update_couplings(&mut self) {
        let mut dependence = self.dependence.clone();
        for (pair, beliefs) in &self.open {
            let unrelated = f64::from(1.0 - beliefs.iter().sum::<f32>());
            dependence.add(self.sample.levels(*pair), unrelated, self.sample.pairs[*pair].weight);
        }
        self.weights.couplings = dependence.couplings(&self.all, &self.by_chance);
    }
}

#[cfg(test)]
mod tests {
    use super::super::compare::choose_fields;
    use super::super::tests::{people_and_copies, records};
    use super::*;

    #[test]
    fn a_kinship_just_like_the_duplicates_is_one_thing_however_common() {
        let records = records(&people_and_copies(18, |_, _, _| ()));
        let (fields, profiles) = choose_fields(&records.columns);
        let sample = Sample::draw(&records, &fields, &profiles);
        let (groups, sources) = (records.group_sizes(), records.source_sizes());
        let population = Population { profiles: &profiles, records: records.len(), groups, sources };
        let mut learner = Learner::new(&sample, &population);
        learner.converge();
        learner.split_off(Hidden { within: 0, bounds: vec![Bound::Agrees; fields.len()], share: 0.8 });
        kinship::judge(&mut learner);
        assert!(learner.weights.kinships[1].is_same);

        // So is one with noise in a name that its email repeats, but not one with another name, email or date.
        let place = |column: usize| fields.iter().position(|field| field.column == column).unwrap();
        let [name, born, email] = [0, 3, 5].map(place);
        // These names are too rare for the coupling to be learned.
        learner.facts[email] = learner.facts[name];
        let is_plain_with = |changes: &[(usize, f64)]| {
            let [duplicates, mut kin] = [0, 0].map(|number| Character::of(&learner.kin[number], &learner));
            changes.iter().for_each(|(field, firmness)| kin.firmness[*field] = *firmness);
            kin.agrees_as_well_as(&duplicates)
        };
        assert!(is_plain_with(&[(name, 0.5)]));
        assert!(!is_plain_with(&[(name, 0.1)]));
        assert!(!is_plain_with(&[(name, 0.5), (email, 0.5)]));
        assert!(!is_plain_with(&[(born, 0.5)]));
    }
}
