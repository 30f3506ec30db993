//! From a message of the normal world's to an application's operation, and back.

use tessera_interfaces::trusted::{Client, Code, MAX_PAYLOAD, Operation, Parameter, Uuid};
use tessera_runtime::{Errno, transfer};
use zerocopy::{FromBytes, IntoBytes};

use crate::Front;
use crate::gate::{BAD_ADDRESS, BAD_COMMAND, OK};
use crate::message::{Item, META, Message, TEMPORARY, VALUE_IN};
use crate::shared::Shared;

const OPEN_SESSION: u32 = 0;
const INVOKE_COMMAND: u32 = 1;
const CLOSE_SESSION: u32 = 2;
const CANCEL: u32 = 3;
/// Whose a result is.
const FROM_TEE: u32 = 3;
const FROM_APPLICATION: u32 = 4;
const DIRECTIONS: u64 = (Parameter::INPUT | Parameter::OUTPUT) as u64;

/// An error is the TEE's own.
type Outcome = Result<Code, Code>;

/// The parameters, whose buffers lie one after another, and the length of them all.
fn describe(shared: &Shared, items: &[Item]) -> Result<([Parameter; 4], usize), Code> {
    let (mut parameters, mut total) = ([Parameter::default(); 4], 0);
    let places = parameters.get_mut(..items.len()).ok_or(Code::BAD_PARAMETERS)?;
    for (place, &Item { attributes, words: [a, b, _] }) in places.iter_mut().zip(items) {
        let kind = (attributes & DIRECTIONS) as u32;
        *place = match attributes & !DIRECTIONS {
            0 if kind & Parameter::INPUT == 0 => Parameter { kind, a: 0, b: 0 },
            0 => Parameter { kind, a: a as u32, b: b as u32 },
            TEMPORARY if kind != 0 => {
                // A null buffer has no bytes, whatever its size.
                let len = if a == 0 { 0 } else { b as usize };
                if len != 0 {
                    shared.range(a, len).or(Err(Code::BAD_PARAMETERS))?;
                }
                total =
                    Some(total + len).filter(|&it| it <= MAX_PAYLOAD).ok_or(Code::EXCESS_DATA)?;
                Parameter { kind: kind | Parameter::BUFFER, a: (total - len) as u32, b: len as u32 }
            }
            _ => return Err(Code::BAD_PARAMETERS),
        };
    }
    Ok((parameters, total))
}

fn uuid_in(item: &Item) -> Uuid {
    Uuid::read_from_bytes(item.words[..2].as_bytes()).expect("two words are sixteen bytes")
}

impl Front {
    /// Returns the status of the call.
    pub fn serve_message(&self, address: u64) -> u32 {
        let shared = self.shared().expect("it was mapped at the start");
        let mut message = match Message::read(shared, address) {
            Ok(message) => message,
            Err(errno) => return if errno == Errno::E2BIG { BAD_COMMAND } else { BAD_ADDRESS },
        };
        let (session, command) = (message.head.session, message.head.function);
        let operation = |step| Operation { step, session, command, ..Operation::default() };
        let outcome = match message.head.command {
            OPEN_SESSION => self.open(shared, &mut message),
            INVOKE_COMMAND => self.perform(shared, operation(Operation::INVOKE), message.items()),
            CLOSE_SESSION => {
                let outcome = self.perform(shared, operation(Operation::CLOSE), &mut []);
                self.sessions.close(session);
                outcome
            }
            // GlobalPlatform makes it a hint, and operations run to their end.
            CANCEL => Err(Code::NOT_SUPPORTED),
            _ => return BAD_COMMAND,
        };
        (message.head.result, message.head.origin) =
            outcome.map_or_else(|code| (code, FROM_TEE), |code| (code, FROM_APPLICATION));
        message.write(shared, address).map_or(BAD_ADDRESS, |()| OK)
    }

    fn open(&self, shared: &Shared, message: &mut Message) -> Outcome {
        let ([application, client], items) =
            message.items().split_first_chunk_mut().ok_or(Code::BAD_PARAMETERS)?;
        if [application.attributes, client.attributes] != [VALUE_IN | META; 2] {
            return Err(Code::BAD_PARAMETERS);
        }
        let client = Client { login: client.words[2] as u32, uuid: uuid_in(client) };
        let session = self.sessions.open(uuid_in(application))?;
        let operation =
            Operation { step: Operation::OPEN, session, client, ..Operation::default() };
        let outcome = self.perform(shared, operation, items);
        match outcome {
            Ok(Code::SUCCESS) => message.head.session = session,
            _ => self.sessions.close(session),
        }
        outcome
    }

    fn perform(&self, shared: &Shared, operation: Operation, items: &mut [Item]) -> Outcome {
        let application = self.sessions.application(operation.session)?;
        let (parameters, len) = describe(shared, items)?;
        let is = |parameter: &Parameter, kind| parameter.kind & kind == kind && parameter.b != 0;
        let mut both = transfer::zeros(2 * len).or(Err(Code::OUT_OF_MEMORY))?;
        let (input, output) = both.split_at_mut(len);
        for (it, item) in parameters.iter().zip(&*items) {
            if is(it, Parameter::BUFFER | Parameter::INPUT) {
                let copy = &mut input[it.a as usize..][..it.b as usize];
                shared.read(item.words[0], copy).or(Err(Code::BAD_PARAMETERS))?;
            }
        }

        let (code, changed) =
            application.perform(&Operation { parameters, ..operation }, input, output)?;
        for ((given, changed), item) in parameters.iter().zip(changed).zip(items) {
            if given.kind & Parameter::OUTPUT == 0 {
                continue;
            }
            item.words[1] = changed.b.into();
            if given.kind & Parameter::BUFFER == 0 {
                item.words[0] = changed.a.into();
            } else if code == Code::SUCCESS && (1..=given.b).contains(&changed.b) {
                let bytes = &output[given.a as usize..][..changed.b as usize];
                shared.write(item.words[0], bytes).or(Err(Code::BAD_PARAMETERS))?;
            }
        }
        Ok(code)
    }
}
