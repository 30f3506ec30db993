//! Sealed storage for the normal world's clients.

use tessera_trusted::{Application, Client, Code, Parameters, Result, storage};

const WRITE: u32 = 0;
const READ: u32 = 1;
const REMOVE: u32 = 2;

#[derive(Default)]
pub struct Sealer;

impl Application for Sealer {
    type Session = Client;

    fn open(&mut self, client: &Client, _: &mut Parameters<'_>) -> Result<Client> {
        Ok(*client)
    }

    fn invoke(
        &mut self,
        client: &mut Client,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()> {
        let name = crate::object_name(client, parameters);
        match command {
            WRITE => storage::write(&name?, parameters.input(1)?),
            READ => parameters.output(1, &storage::read(&name?)?),
            REMOVE => storage::remove(&name?),
            _ => Err(Code::NOT_SUPPORTED),
        }
    }
}
