//! An application as a service.

use alloc::collections::BTreeMap;

pub use tessera_interfaces::trusted::TrustedApplication;
use tessera_interfaces::trusted::{Code, MAX_PAYLOAD, Operation, Parameter};
pub use tessera_runtime::image;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, Service, transfer};

use crate::{Application, Parameters, Result};

pub struct Served<A: Application>(Mutex<(A, BTreeMap<u32, A::Session>)>);

impl<A: Application> Service for Served<A> {
    const NAME: &'static str = "application";

    fn new() -> Self {
        Self(Mutex::default())
    }
}

impl<A: Application> Served<A> {
    fn step(&self, operation: &Operation, parameters: &mut Parameters<'_>) -> Result<()> {
        let (application, sessions) = &mut *self.0.lock();
        match operation.step {
            Operation::OPEN => {
                let session = application.open(&operation.client, parameters)?;
                sessions.insert(operation.session, session);
            }
            Operation::INVOKE => {
                // It was opened in an earlier life.
                let session = sessions.get_mut(&operation.session).ok_or(Code::TARGET_DEAD)?;
                application.invoke(session, operation.command, parameters)?;
            }
            _ => drop(sessions.remove(&operation.session)),
        }
        Ok(())
    }
}

impl<A: Application> TrustedApplication for Served<A> {
    fn perform(
        &self,
        operation: &Operation,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
        changed: &mut [Parameter; 4],
    ) -> core::result::Result<u32, Errno> {
        let mut payload = transfer::zeros(input.len().min(MAX_PAYLOAD))?;
        input.read_exact(&mut payload)?;
        // A buffer that is only for output comes back empty, unless the application fills it.
        let only_output = Parameter::BUFFER | Parameter::OUTPUT;
        let (given, empty) = (operation.parameters, |it| Parameter { b: 0, ..it });
        let untouched = given.map(|it| if it.kind == only_output { empty(it) } else { it });
        let mut parameters = Parameters { given, changed: untouched, payload: &mut payload };
        let code = self.step(operation, &mut parameters).err().unwrap_or(Code::SUCCESS);
        *changed = parameters.changed;
        output.write_all(&payload).map(|()| code.0)
    }
}
