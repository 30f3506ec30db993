//! The image of the IOMMUs' container.
#![no_std]
#![no_main]

use tessera_interfaces::iommu::Iommu;

tessera_runtime::image! {
    IOMMU: tessera_iommu::Iommus => [Iommu];
}
