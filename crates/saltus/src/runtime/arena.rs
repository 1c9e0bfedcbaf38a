//! Hands out ranges of an arena that does not exist yet, reusing those that were given back.

use std::ops::Range;

#[derive(Default)]
pub struct ArenaPlanner {
    /// Free ranges in ascending order, no two of which touch.
    gaps: Vec<Range<usize>>,
    size: usize,
}

impl ArenaPlanner {
    /// The bytes that the arena needs.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The tightest gap that fits, or else room at the end.
    pub fn take(&mut self, bytes: usize) -> Range<usize> {
        let fitting = (0..self.gaps.len()).filter(|&gap| self.gaps[gap].len() >= bytes);
        let start = match fitting.min_by_key(|&gap| self.gaps[gap].len()) {
            Some(gap) if self.gaps[gap].len() == bytes => self.gaps.remove(gap).start,
            Some(gap) => {
                self.gaps[gap].start += bytes;
                self.gaps[gap].start - bytes
            }
            None => self.gaps.pop_if(|last| last.end == self.size).map_or(self.size, |last| last.start),
        };
        self.size = self.size.max(start + bytes);
        start..start + bytes
    }

    pub fn give_back(&mut self, mut range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let after = self.gaps.partition_point(|gap| gap.start < range.start);
        if self.gaps.get(after).is_some_and(|next| next.start == range.end) {
            range.end = self.gaps.remove(after).end;
        }
        match self.gaps[..after].last_mut() {
            Some(previous) if previous.end == range.start => previous.end = range.end,
            _ => self.gaps.insert(after, range),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn live_ranges_never_overlap_and_freed_ones_merge() {
        let (mut planner, mut live) = (ArenaPlanner::default(), Vec::<Range<usize>>::new());
        let mut random = SmallRng::seed_from_u64(3);
        for _ in 0..2000 {
            if live.len() > random.random_range(0..12) {
                planner.give_back(live.swap_remove(random.random_range(0..live.len())));
            } else {
                let range = planner.take(random.random_range(1..5000));
                assert!(live.iter().all(|other| other.end <= range.start || range.end <= other.start));
                live.push(range);
            }
        }
        live.into_iter().for_each(|range| planner.give_back(range));
        assert_eq!(planner.take(planner.size()).start, 0);
    }
}
