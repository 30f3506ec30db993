//! The feature `traps`: EL1's privileged registers are the monitor's, and it writes for the core the few
//! that change after boot.

use super::Registers;

const ON: bool = cfg!(feature = "traps");

pub fn enable() {
    /// HCR_EL2.TIDCP, TACR, TSW and TVM: the implementation's own registers, maintenance by set and
    /// way, and the control of translation.
    const CONTROL: u64 = 1 << 20 | 1 << 21 | 1 << 22 | 1 << 26;
    /// MDCR_EL2.TDA and TDOSA: the debug registers, and the locks that silence them.
    const DEBUG: u64 = 1 << 9 | 1 << 10;
    if ON {
        write!("hcr_el2", read!("hcr_el2") | CONTROL);
        write!("mdcr_el2", read!("mdcr_el2") | DEBUG);
    }
}

/// How a syndrome names a write of a register whose op1 is 0.
const fn written(op0: u64, crn: u64, crm: u64, op2: u64) -> u64 {
    op0 << 20 | op2 << 17 | crn << 10 | crm << 1
}

const TTBR0: u64 = written(3, 2, 0, 0);
const DBGWVR0: u64 = written(2, 0, 0, 6);
const DBGWVR1: u64 = written(2, 0, 1, 6);
const DBGWVR2: u64 = written(2, 0, 2, 6);
const DBGWCR3: u64 = written(2, 0, 3, 7);
const OSLAR: u64 = written(2, 1, 0, 4);
const OSDLR: u64 = written(2, 1, 3, 4);
const MDSCR: u64 = written(2, 0, 2, 2);
const MDSCR_READ: u64 = MDSCR | 1;

/// Does the core's trapped `msr` or `mrs`, if it is one that the core has reason for.
pub fn emulate(syndrome: u64, registers: &mut Registers) -> bool {
    const ALL_BUT_THE_OPERAND: u64 = 0x3f_fc1f;
    let operand = &mut registers[(syndrome >> 5) as usize % 32];
    match syndrome & ALL_BUT_THE_OPERAND {
        _ if !ON => return false,
        TTBR0 => write!("ttbr0_el1", *operand),
        DBGWVR0 => write!("dbgwvr0_el1", *operand),
        DBGWVR1 => write!("dbgwvr1_el1", *operand),
        DBGWVR2 => write!("dbgwvr2_el1", *operand),
        DBGWCR3 => write!("dbgwcr3_el1", *operand),
        OSLAR => write!("oslar_el1", *operand),
        OSDLR => write!("osdlr_el1", *operand),
        MDSCR => write!("mdscr_el1", *operand),
        MDSCR_READ => *operand = read!("mdscr_el1"),
        _ => return false,
    }
    true
}
