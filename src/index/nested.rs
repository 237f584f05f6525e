/// Finds every item that covers a point, among items that are either disjoint or nested, as address
/// ranges are. The items are sorted with each one after those that contain it.
#[derive(Default)]
pub struct Nesting {
    parents: Vec<Option<u32>>,
}

impl Nesting {
    pub fn of<T>(items: &[T], contains: impl Fn(&T, &T) -> bool) -> Self {
        let mut nesting = Self { parents: Vec::with_capacity(items.len()) };
        for (at, item) in items.iter().enumerate() {
            let parent = nesting.candidates(at).find(|&earlier| contains(&items[earlier], item));
            nesting.parents.push(parent.map(|parent| parent as u32));
        }
        nesting
    }

    /// The only items that can cover a point, given how many items start at or before it.
    pub fn candidates(&self, starting_before: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(starting_before.checked_sub(1), |&at| self.parents[at].map(|parent| parent as usize))
    }
}
