//! A vCPU's thread, and the instructions that trap to it (Arm ARM, ESR_EL2).

use core::sync::atomic::Ordering::Relaxed;

use tessera_runtime::abi::machine::{ELR, ESR, Exit, SCTLR, SPSR, VBAR, Vcpu};
use tessera_runtime::machine;

use crate::bus::Access;
use crate::power::{Ending, NOT_SUPPORTED, Start};
use crate::{Fault, Machine, Result};

const HVC: u64 = 0x16;
const SMC: u64 = 0x17;
const SYSTEM_REGISTER: u64 = 0x18;
const INSTRUCTION_ABORT: u64 = 0x20;
const DATA_ABORT: u64 = 0x24;
const IS_LONG: u64 = 1 << 25;

/// EL1 on its own stack, with every exception masked.
const MASKED: u64 = 0x3c5;

pub enum Next {
    Resume,
    /// From a call, with this in x0.
    Return(i64),
    Stop,
}

fn reset(vcpu: &Vcpu, number: usize, is_plain: bool, Start { entry, argument }: Start) {
    /// The bits that Armv8.0 reserves as ones.
    const MMU_OFF: u64 = 0x30d0_0800;
    let saved = &vcpu.saved;
    let all =
        [&saved.registers[..], &saved.system, &saved.debug, &vcpu.interface, &vcpu.floating_point];
    all.into_iter()
        .flatten()
        .chain([&vcpu.active, &vcpu.ended])
        .for_each(|word| word.store(0, Relaxed));
    for (word, value) in [
        (&saved.registers[0], argument),
        (&saved.pc, entry),
        (&saved.state, MASKED),
        (&saved.system[SCTLR], MMU_OFF),
        (&vcpu.affinity, number as u64),
        (&vcpu.is_plain, is_plain.into()),
        (&vcpu.has_new_code, 1),
    ] {
        word.store(value, Relaxed);
    }
}

/// Register 31 is the zero register.
fn get(vcpu: &Vcpu, register: u64) -> u64 {
    vcpu.saved.registers.get(register as usize % 32).map_or(0, |it| it.load(Relaxed))
}

fn set(vcpu: &Vcpu, register: u64, value: u64) {
    vcpu.saved.registers.get(register as usize % 32).inspect(|it| it.store(value, Relaxed));
}

/// Goes past an instruction that has been done for the guest, which is a step for its debugger too.
fn skip(vcpu: &Vcpu, syndrome: u64) {
    const STEP_PENDING: u64 = 1 << 21;
    vcpu.saved.pc.fetch_add(if syndrome & IS_LONG != 0 { 4 } else { 2 }, Relaxed);
    vcpu.saved.state.fetch_and(!STEP_PENDING, Relaxed);
}

/// Has the guest's kernel take an undefined instruction, as the hardware would.
fn refuse(vcpu: &Vcpu, syndrome: u64) {
    let (saved, system) = (&vcpu.saved, &vcpu.saved.system);
    let state = saved.state.swap(MASKED, Relaxed);
    let vector = match state & 0x1f {
        4 => 0,
        5 => 0x200,
        0 => 0x400,
        _ => 0x600,
    };
    system[ESR].store(syndrome & IS_LONG, Relaxed);
    system[SPSR].store(state, Relaxed);
    system[ELR]
        .store(saved.pc.swap(system[VBAR].load(Relaxed).wrapping_add(vector), Relaxed), Relaxed);
}

impl Machine {
    pub fn be_vcpu(&self, number: usize) {
        let vcpu = self.vcpus[number];
        loop {
            reset(vcpu, number, self.is_cell(), self.power.await_start(number));
            loop {
                match self.run(number).unwrap_or_else(|fault| self.end(Ending::Fault(fault))) {
                    Next::Resume => {}
                    Next::Return(value) => set(vcpu, 0, value as u64),
                    Next::Stop => break,
                }
            }
        }
    }

    fn run(&self, number: usize) -> Result<Next> {
        let vcpu = self.vcpus[number];
        match machine::run(number) {
            Ok(Exit::Trap) => self.take_trap(number, vcpu),
            Ok(Exit::Attention) => {
                if vcpu.ended.swap(0, Relaxed) != 0 {
                    self.function.iter().for_each(|it| it.interrupt_has_ended());
                }
                Ok(if self.power.is_ending() { Next::Stop } else { Next::Resume })
            }
            Ok(Exit::SystemError) => Err(Fault::Other("has caused a system error")),
            Err(_) => Err(Fault::Other("cannot be run")),
        }
    }

    fn take_trap(&self, number: usize, vcpu: &Vcpu) -> Result<Next> {
        let (syndrome, address) = (vcpu.syndrome.load(Relaxed), vcpu.address.load(Relaxed));
        let arguments = || [0, 1, 2, 3].map(|register| get(vcpu, register));
        match syndrome >> 26 & 0x3f {
            HVC if self.is_cell() => return self.hypercall(number, arguments()),
            HVC => return Ok(self.call_firmware(arguments())),
            SMC => set(vcpu, 0, NOT_SUPPORTED as u64),
            DATA_ABORT => self.load_or_store(number, syndrome, address)?,
            INSTRUCTION_ABORT => return Err(Fault::Outside(address)),
            SYSTEM_REGISTER => self.move_register(number, syndrome),
            _ => {
                refuse(vcpu, syndrome);
                return Ok(Next::Resume);
            }
        }
        skip(vcpu, syndrome);
        Ok(Next::Resume)
    }

    /// Only a plain load or store of one register can reach a device.
    fn load_or_store(&self, number: usize, syndrome: u64, address: u64) -> Result<()> {
        let (vcpu, bit) = (self.vcpus[number], |nth: u32| syndrome >> nth & 1 != 0);
        let (is_described, is_signed, is_wide, is_walk, is_store) =
            (bit(24), bit(21), bit(15), bit(7), bit(6));
        if !is_described || is_walk {
            return Err(Fault::Outside(address));
        }
        let (register, size) = (syndrome >> 16, 1 << (syndrome >> 22 & 3));
        let spare = 64 - 8 * size;
        let stored = is_store.then(|| get(vcpu, register) << spare >> spare);
        let high = self.access(number, Access { offset: address, size, stored })? << spare;
        if !is_store {
            let value = if is_signed { (high as i64 >> spare) as u64 } else { high >> spare };
            set(vcpu, register, if is_wide { value } else { value & 0xffff_ffff });
        }
        Ok(())
    }

    /// The performance monitors, the OS lock and the implementation's own registers read as 0, and ignore writes.
    fn move_register(&self, number: usize, syndrome: u64) {
        const SGI1R: u64 = 3 << 20 | 5 << 17 | 12 << 10 | 11 << 1;
        let (vcpu, register) = (self.vcpus[number], syndrome >> 5);
        match syndrome & 0x3f_fc1f {
            SGI1R => self.gic.send_by_register(number, get(vcpu, register)),
            which if which & 1 != 0 => set(vcpu, register, 0),
            _ => {}
        }
    }
}
