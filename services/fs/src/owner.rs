//! An open file's owner, who is sent a signal when it is ready or its lease is wanted.

use linux_raw_sys::general::SIGIO;
use tessera_interfaces::Result;
use tessera_interfaces::files::{ContextId, FileId, FileOwner, Reason};
use tessera_interfaces::jobs::Recipient;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::signals::SignalInfo;
use tessera_runtime::Errno;

use crate::Fs;
use crate::file::OpenFile;

const SI_KERNEL: i32 = 0x80;
const POLLMSG: u16 = 0x400;
const LAST_SIGNAL: u32 = 64;

#[derive(Clone, Copy, Default)]
pub struct Owner {
    recipient: Recipient,
    /// 0 is `SIGIO` with no details.
    signal: u32,
}

impl OpenFile {
    fn change_owner<R>(&self, change: impl FnOnce(&mut Owner) -> R) -> R {
        change(self.owner.lock().get_or_insert_default())
    }

    fn owner(&self) -> Owner {
        self.owner.lock().as_deref().copied().unwrap_or_default()
    }

    /// Sets the signal, if there is one, and returns it.
    pub fn owner_signal(&self, signal: Option<u32>) -> Result<u32> {
        match signal {
            None => Ok(self.owner().signal),
            Some(signal @ ..=LAST_SIGNAL) => self.change_owner(|owner| {
                owner.signal = signal;
                Ok(signal)
            }),
            Some(_) => Err(Errno::EINVAL),
        }
    }

    pub fn disown(&self) {
        *self.owner.lock() = None;
    }
}

impl Fs {
    fn exists(&self, recipient: &Recipient) -> Result<()> {
        if recipient.who.id == 0 {
            Ok(())
        } else {
            self.jobs.signal_owner(recipient, &SignalInfo::default())
        }
    }

    pub(crate) fn owner_of(&self, file: &OpenFile) -> FileOwner {
        let recipient = file.owner().recipient;
        if self.exists(&recipient).is_ok() {
            recipient.who
        } else {
            FileOwner { id: 0, ..recipient.who }
        }
    }

    /// Without `force`, a file that has an owner keeps it.
    pub(crate) fn give_owner(
        &self,
        context: ContextId,
        file: &OpenFile,
        who: FileOwner,
        force: bool,
    ) -> Result<()> {
        let context = self.context(context)?;
        let recipient = Recipient { who, uids: [context.real_user.uid, context.user.uid] };
        self.exists(&recipient)?;
        file.change_owner(|owner| {
            if force || owner.recipient.who.id == 0 {
                owner.recipient = recipient;
            }
        });
        Ok(())
    }

    /// It takes no lock but the file's slot and owner, so any other may be held.
    pub(crate) fn tell_owner(&self, file: FileId, descriptor: u32, reason: Reason) {
        let Ok(Owner { recipient, signal }) = self.files.with(file.0, |file| file.owner()) else {
            return;
        };
        let band = match reason {
            Reason::Input => PollEvents::READABLE.bits(),
            Reason::Output => (PollEvents::WRITABLE | PollEvents::WRBAND).bits(),
            Reason::Message => PollEvents::READABLE.bits() | POLLMSG,
        };
        let (signal, code, fields) = match signal {
            0 => (SIGIO, SI_KERNEL, [0; 4]),
            _ => (signal, reason as i32, [band.into(), descriptor.into(), 0, 0]),
        };
        if recipient.who.id != 0 {
            // The owner may have gone.
            let _ = self.jobs.signal_owner(
                &recipient,
                &SignalInfo { signal, code, fields, ..SignalInfo::default() },
            );
        }
    }
}
