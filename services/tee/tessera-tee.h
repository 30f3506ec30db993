// The standard trusted applications, for clients of libteec. A name is from 1 to 64 bytes, and each
// login has names of its own. All parameters are memory references.
#pragma once

#define TESSERA_KEYSTORE_UUID {0x6d1c2f0a, 0x83b4, 0x4e57, {0x9c, 0x21, 0x5f, 0x0e, 0x7a, 0x44, 0xb8, 0x01}}
enum {
    TESSERA_KEYSTORE_GENERATE,   // name. It refuses one that is there, with TEEC_ERROR_ACCESS_CONFLICT.
    TESSERA_KEYSTORE_PUBLIC_KEY, // name, out: 91 bytes of SubjectPublicKeyInfo in DER.
    TESSERA_KEYSTORE_SIGN,       // name, message, out: up to 72 bytes of ECDSA with SHA-256 on P-256, in DER.
    TESSERA_KEYSTORE_REMOVE,     // name.
};

#define TESSERA_SEALER_UUID {0x6d1c2f0a, 0x83b4, 0x4e57, {0x9c, 0x21, 0x5f, 0x0e, 0x7a, 0x44, 0xb8, 0x02}}
enum {
    TESSERA_SEALER_WRITE,  // name, up to 32 KiB.
    TESSERA_SEALER_READ,   // name, out.
    TESSERA_SEALER_REMOVE, // name.
};

// GlobalPlatform's codes for storage, which libteec does not name.
#define TESSERA_ERROR_CORRUPT_OBJECT 0xf0100001
#define TESSERA_ERROR_STORAGE_NOT_AVAILABLE 0xf0100003
