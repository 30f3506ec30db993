//! An interface's methods as data, for tools such as the fuzzer. An image that does not read them
//! does not hold them.

pub struct Method {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
}

pub struct Parameter {
    pub name: &'static str,
    /// As the trait spells it. For a reference, it is the value's type or a slice's element's.
    pub ty: &'static str,
    /// The first of its words in a call.
    pub word: usize,
    pub passing: Passing,
}

#[derive(Clone, Copy)]
pub enum Passing {
    /// With the check that the server makes on it.
    Word(fn(u64) -> bool),
    Lease {
        writable: bool,
    },
    /// A value of `size` bytes, or with `many` a slice of them.
    Copied {
        size: usize,
        many: bool,
        writable: bool,
    },
}
