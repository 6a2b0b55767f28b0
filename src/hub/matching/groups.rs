//! Many short lists in one allocation.

/// Items sorted into numbered groups, in their order of arrival.
pub(crate) struct Groups<T = u32> {
    /// Group `n` lies between entries `n` and `n + 1`.
    bounds: Vec<u32>,
    items: Vec<T>,
}

impl Groups {
    /// Sorts `(group, item)` pairs by counting. Pairs for groups from `groups` up are left out.
    pub(crate) fn new(groups: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let pairs = pairs.filter(|(group, _)| (*group as usize) < groups);
        let mut bounds = vec![0; groups + 1];
        pairs.clone().for_each(|(group, _)| bounds[group as usize + 1] += 1);
        let mut total = 0;
        // Each entry becomes its group's start, and placing the items then moves it on to that group's end.
        bounds.iter_mut().for_each(|bound| total += std::mem::replace(bound, total));
        let mut items = vec![0; total as usize];
        pairs.for_each(|(group, item)| {
            let next = &mut bounds[group as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        });
        Self { bounds, items }
    }

    /// Groups the numbers from 0 by the group that `groups_of` gives each.
    pub(crate) fn invert(groups: usize, groups_of: &[u32]) -> Self {
        Self::new(groups, groups_of.iter().copied().zip(0..))
    }

    /// For groups that [`Self::invert`] made from `groups_of`: a word for each item, in the item's place.
    ///
    /// Reading in order and writing to each group's end is much quicker than looking each item up.
    pub(crate) fn words(&self, groups_of: &[u32], word: impl Fn(u32) -> u64) -> Groups<u64> {
        let (mut next, mut items) = (self.bounds[..self.bounds.len() - 1].to_vec(), vec![0; self.items.len()]);
        for (item, group) in (0..).zip(groups_of) {
            if let Some(next) = next.get_mut(*group as usize) {
                items[*next as usize] = word(item);
                *next += 1;
            }
        }
        Groups { bounds: self.bounds.clone(), items }
    }
}

impl<T> Groups<T> {
    #[inline]
    pub(crate) fn get(&self, group: u32) -> &[T] {
        &self.items[self.bounds[group as usize] as usize..self.bounds[group as usize + 1] as usize]
    }
}
