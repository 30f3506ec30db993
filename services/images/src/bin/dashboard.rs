//! The dashboard's image.
#![no_std]
#![no_main]

tessera_runtime::image! {
    DASHBOARD: tessera_dashboard::Dashboard;
}
