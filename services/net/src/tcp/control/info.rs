//! `TCP_INFO`.

use core::mem::offset_of;

use linux_raw_sys::net::{TCPI_OPT_SACK, TCPI_OPT_WSCALE, tcp_info};
use tessera_runtime::Instant;

use super::{Control, Stage};
use crate::base::Shut;
use crate::options::Value;
use crate::tcp::flight::ACK_DELAY;
use crate::timers::MILLISECOND;

/// The states, by Linux's numbers.
pub enum Shown {
    Established = 1,
    SynSent,
    SynReceived,
    FinWait1,
    FinWait2,
    Closed = 7,
    CloseWait,
    LastAck,
    Listen,
    Closing,
}

/// `struct tcp_info`, as far as `tcpi_total_retrans`.
pub struct Info(pub Value);

impl Info {
    pub fn new(state: Shown) -> Self {
        let mut bytes = alloc::vec![0; offset_of!(tcp_info, tcpi_pacing_rate)];
        bytes[0] = state as u8;
        Self(bytes)
    }

    /// Sets the 32-bit field at `offset`.
    pub fn set(&mut self, offset: usize, value: usize) {
        let value = value.min(i32::MAX as usize) as u32;
        self.0[offset..][..size_of::<u32>()].copy_from_slice(&value.to_ne_bytes());
    }
}

impl Control {
    fn shown(&self) -> Shown {
        match (self.stage, self.shut.contains(Shut::WRITE), self.is_finished()) {
            (Stage::Calling, ..) => Shown::SynSent,
            (Stage::Answering, ..) => Shown::SynReceived,
            (Stage::TimeWait | Stage::Closed, ..) => Shown::Closed,
            (_, false, false) => Shown::Established,
            (_, false, true) => Shown::CloseWait,
            (_, true, false) if self.is_delivered() => Shown::FinWait2,
            (_, true, false) => Shown::FinWait1,
            _ if self.closed_first => Shown::Closing,
            _ => Shown::LastAck,
        }
    }

    pub fn segment(&self) -> usize {
        self.flight.segment
    }

    pub fn info(&self) -> Info {
        let (mut info, flight, terms) = (Info::new(self.shown()), &self.flight, self.terms);
        let agreed = |flag, on: bool| if on && self.opened { flag as u8 } else { 0 };
        // The bytes after the state. The last has the two shifts.
        info.0[1..7].copy_from_slice(&[
            flight.mode as u8,
            flight.timeouts,
            if self.opened { self.unanswered } else { 0 },
            flight.timeouts.max(self.outbound.persists),
            agreed(TCPI_OPT_SACK, terms.selective) | agreed(TCPI_OPT_WSCALE, terms.scale.is_some()),
            terms.scale.unwrap_or(0) | self.own_scale() << 4,
        ]);
        let micros = |nanos: u64| (nanos / 1000) as usize;
        let ago = |then: Instant| (self.now.0.saturating_sub(then.0) / MILLISECOND) as usize;
        let segments = |bytes: usize| bytes.div_ceil(flight.segment);
        macro_rules! fields {
            ($($field:ident: $value:expr,)*) => { $(info.set(offset_of!(tcp_info, $field), $value);)* };
        }
        fields! {
            tcpi_rto: micros(flight.timeout()),
            tcpi_ato: micros(ACK_DELAY),
            tcpi_snd_mss: flight.segment,
            tcpi_rcv_mss: flight.segment,
            tcpi_unacked: segments(flight.len()),
            tcpi_sacked: segments(flight.overtaken()),
            tcpi_lost: segments(flight.missing()),
            tcpi_last_data_sent: ago(self.outbound.data_at),
            tcpi_last_data_recv: ago(self.inbound.data_at),
            tcpi_last_ack_recv: ago(self.heard_at),
            tcpi_pmtu: self.outlet.path.mtu.into(),
            tcpi_rcv_ssthresh: self.window(),
            tcpi_rtt: micros(flight.round_trip.mean),
            tcpi_rttvar: micros(flight.round_trip.deviation),
            tcpi_snd_ssthresh: flight.congestion.threshold / flight.segment,
            tcpi_snd_cwnd: flight.congestion.window / flight.segment,
            tcpi_advmss: self.outlet.largest_segment(&self.base.options),
            tcpi_reordering: 3,
            tcpi_rcv_space: self.sizes.receive,
            tcpi_total_retrans: flight.repeats as usize,
        }
        info
    }
}
