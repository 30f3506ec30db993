//! An operation's four parameters. The buffers are the application's own copies.

use tessera_interfaces::trusted::{Code, Parameter};

use crate::Result;

const BUFFER: u32 = Parameter::BUFFER;

/// Each method fails with `BAD_PARAMETERS` unless the client has given that kind of parameter there.
pub struct Parameters<'a> {
    pub(crate) given: [Parameter; 4],
    /// With the values and sizes to report.
    pub(crate) changed: [Parameter; 4],
    pub(crate) payload: &'a mut [u8],
}

impl Parameters<'_> {
    fn get(&self, index: usize, wanted: u32) -> Result<Parameter> {
        let fits = |it: &&Parameter| it.kind & (wanted | BUFFER) == wanted;
        self.given.get(index).filter(fits).copied().ok_or(Code::BAD_PARAMETERS)
    }

    pub fn value(&self, index: usize) -> Result<(u32, u32)> {
        self.get(index, Parameter::INPUT).map(|it| (it.a, it.b))
    }

    pub fn set_value(&mut self, index: usize, a: u32, b: u32) -> Result<()> {
        self.get(index, Parameter::OUTPUT).map(|it| self.changed[index] = Parameter { a, b, ..it })
    }

    pub fn input(&self, index: usize) -> Result<&[u8]> {
        let Parameter { a, b, .. } = self.get(index, BUFFER | Parameter::INPUT)?;
        self.payload.get(a as usize..a as usize + b as usize).ok_or(Code::BAD_PARAMETERS)
    }

    /// If it does not fit, this fails with `SHORT_BUFFER`, and the client is told the size.
    pub fn output(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let Parameter { a, b, .. } = self.get(index, BUFFER | Parameter::OUTPUT)?;
        let room = self.payload.get_mut(a as usize..a as usize + b as usize);
        self.changed[index].b = bytes.len() as u32;
        let room = room.ok_or(Code::BAD_PARAMETERS)?.get_mut(..bytes.len());
        room.ok_or(Code::SHORT_BUFFER).map(|room| room.copy_from_slice(bytes))
    }
}
