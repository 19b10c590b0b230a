//! The bound on requests in flight, which a 429 halves and answers slowly restore.

use std::cell::Cell;

use tokio::sync::{Semaphore, SemaphorePermit};

const ANSWERS_PER_STEP_UP: usize = 4;

pub struct Throttle {
    slots: Semaphore,
    ceiling: usize,
    limit: Cell<usize>,
    /// Slots above the limit, which are withdrawn as they come free.
    surplus: Cell<usize>,
    answers: Cell<usize>,
}

impl Throttle {
    pub fn new(ceiling: usize) -> Self {
        Self {
            slots: Semaphore::new(ceiling),
            ceiling,
            limit: Cell::new(ceiling),
            surplus: Cell::new(0),
            answers: Cell::new(0),
        }
    }

    pub fn ceiling(&self) -> usize {
        self.ceiling
    }

    pub async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        loop {
            let slot = self.slots.acquire().await.ok()?;
            if self.surplus.get() == 0 {
                return Some(slot);
            }
            self.surplus.update(|surplus| surplus - 1);
            slot.forget();
        }
    }

    pub fn slow_down(&self) {
        let cut = self.limit.get() / 2;
        self.limit.update(|limit| limit - cut);
        self.surplus.update(|surplus| surplus + cut);
        self.answers.set(0);
    }

    pub fn speed_up(&self) {
        self.answers
            .update(|answers| (answers + 1) % ANSWERS_PER_STEP_UP);
        if self.answers.get() == 0 && self.limit.get() < self.ceiling {
            self.limit.update(|limit| limit + 1);
            self.slots.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn free_slots(throttle: &Throttle) -> usize {
        std::iter::from_fn(|| throttle.slot().now_or_never())
            .collect::<Vec<_>>()
            .len()
    }

    #[test]
    fn the_limit_halves_down_to_one_and_recovers_up_to_the_ceiling() {
        let throttle = Throttle::new(8);
        for expected in [4, 2, 1, 1] {
            throttle.slow_down();
            assert_eq!(free_slots(&throttle), expected);
        }
        (0..100).for_each(|_| throttle.speed_up());
        assert_eq!(free_slots(&throttle), 8);
    }
}
