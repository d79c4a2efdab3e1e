//! Finds the fewest items that still have an effect, by bisection.

/// `items` as a whole have the effect, and none at all do not. This cuts them down, in their order,
/// with about log2(N) calls for each item that stays. After an error they still have the effect.
pub fn narrow<T: Clone, E>(
    items: &mut Vec<T>,
    mut has_effect: impl FnMut(&[T]) -> Result<bool, E>,
) -> Result<(), E> {
    // The first `open` items are still in question, and the others are known to be needed.
    let mut open = items.len();
    while open > 0 {
        // With the first `low` of the open items there is no effect, and with all of them there is.
        let mut low = 0;
        while open - low > 1 {
            let middle = low.midpoint(open);
            if has_effect(&[&items[..middle], &items[open..]].concat())? {
                items.drain(middle..open);
                open = middle;
            } else {
                low = middle;
            }
        }
        open -= 1;
        if open > 0 && has_effect(&items[open..])? {
            items.drain(..open);
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use common::random_input::for_each_seed;

    #[test]
    fn it_finds_exactly_the_needed_items_in_a_logarithmic_number_of_calls() {
        for_each_seed(|random| {
            let length = random.usize(1..=1024);
            let needed: BTreeSet<_> =
                (0..random.usize(1..4)).map(|_| random.usize(..length)).collect();
            let (mut items, mut calls) = (Vec::from_iter(0..length), 0);
            let result = super::narrow(&mut items, |some| {
                calls += 1;
                Ok::<_, ()>(needed.iter().all(|item| some.contains(item)))
            });
            assert!(result.is_ok() && calls <= 11 * needed.len(), "{calls} calls");
            assert_eq!(items, Vec::from_iter(needed));
        });
    }
}
