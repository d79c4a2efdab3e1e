//! Seeded input for the property tests of the parsers.

use fastrand::Rng;

/// Calls `check` with 300 generators. A failure's output ends with the seed that caused it.
pub fn for_each_seed(check: impl Fn(&mut Rng)) {
    for seed in 0..300 {
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            check(&mut Rng::with_seed(seed));
        }));
        assert!(checked.is_ok(), "the property does not hold for seed {seed}");
    }
}

pub fn choice<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

/// Text that is full of what formats must escape. It starts and ends with a letter.
pub fn text(random: &mut Rng) -> String {
    let pieces = ["a", " ", "é", "😀", "<", ">", "&", "\"", "'", "\\", "\n", "#", "]]>", "%", "="];
    let middle: String = (0..random.usize(..8)).map(|_| choice(random, &pieces)).collect();
    format!("{}{middle}z", random.alphabetic())
}

/// `bytes` after a few random edits.
pub fn mangled(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..12)).min(bytes.len());
        let new = match random.u8(..3) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            _ => bytes[start..end].repeat(2),
        };
        bytes.splice(start..end, new);
    }
    bytes
}
