/// Slices laid end to end in one allocation: what each rank sent, or a batch of messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pieces<T> {
    items: Vec<T>,
    /// In bytes, as the host counts them.
    lengths: Vec<u32>,
}

impl<T> Pieces<T> {
    pub(crate) fn new(items: Vec<T>, lengths: Vec<u32>) -> Self {
        Self { items, lengths }
    }

    /// Each piece, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        let mut rest = &self.items[..];
        self.lengths.iter().map(move |&length| {
            let piece;
            (piece, rest) = rest.split_at(length as usize / size_of::<T>().max(1));
            piece
        })
    }

    /// The items of all the pieces.
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// The items of all the pieces, with no copy.
    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}
