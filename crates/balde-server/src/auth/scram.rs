//! SCRAM (RFC 5802 and 7677), by which a client proves that it knows a password without sending it.

use std::num::NonZeroU32;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2, rand};
use balde_query::{Code, Result, ensure, error};
use balde_value::{Document, doc};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

#[derive(Clone, Copy, PartialEq)]
pub enum Mechanism {
    Sha1,
    Sha256,
}

impl Mechanism {
    pub const ALL: [Mechanism; 2] = [Mechanism::Sha1, Mechanism::Sha256];

    pub fn name(self) -> &'static str {
        if self == Mechanism::Sha1 { "SCRAM-SHA-1" } else { "SCRAM-SHA-256" }
    }

    pub fn parse(name: &str) -> Result<Mechanism> {
        let known = Mechanism::ALL.into_iter().find(|mechanism| mechanism.name() == name);
        known.ok_or_else(|| {
            error!(Code::MECHANISM_UNAVAILABLE, "balde has SCRAM-SHA-256 and SCRAM-SHA-1, not {name:?}")
        })
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Mechanism::Sha1 => (hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, pbkdf2::PBKDF2_HMAC_SHA1),
            Mechanism::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        }
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().into()
    }

    fn sign(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), text.as_bytes()).as_ref().into()
    }

    /// What stands for the password. Under SHA-1, that is MongoDB's older digest of it.
    pub fn secret(self, user: &str, password: &str) -> Result<String> {
        ensure!(!password.is_empty(), Code::BAD_VALUE, "a password cannot be empty");
        match self {
            Mechanism::Sha1 => Ok(hex::encode(md5::compute(format!("{user}:mongo:{password}")).0)),
            // The cause would quote a character of the password.
            Mechanism::Sha256 => stringprep::saslprep(password).map(String::from).map_err(|_| {
                error!(Code::BAD_VALUE, "the password has a character that SCRAM-SHA-256 forbids")
            }),
        }
    }
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}

fn are_equal(a: &[u8], b: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(a, b).is_ok()
}

/// What is kept in place of a password.
#[derive(Clone, PartialEq)]
pub struct Credential {
    pub mechanism: Mechanism,
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Credential {
    /// With MongoDB's own sizes, which some drivers insist on.
    pub fn new(mechanism: Mechanism, secret: &str) -> Credential {
        let (iterations, salt_bytes) = if mechanism == Mechanism::Sha1 { (10_000, 16) } else { (15_000, 28) };
        Credential::derive(
            mechanism,
            NonZeroU32::new(iterations).expect("not zero"),
            random_bytes(salt_bytes),
            secret,
        )
    }

    fn derive(mechanism: Mechanism, iterations: NonZeroU32, salt: Vec<u8>, secret: &str) -> Credential {
        let (signing, stretching) = mechanism.algorithms();
        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        pbkdf2::derive(stretching, iterations, &salt, secret.as_bytes(), &mut salted);
        let stored_key = mechanism.hash(&mechanism.sign(&salted, "Client Key"));
        Credential {
            mechanism,
            iterations,
            salt,
            stored_key,
            server_key: mechanism.sign(&salted, "Server Key"),
        }
    }

    /// For HTTP, where the password itself is sent.
    pub fn is_for(&self, user: &str, password: &str) -> bool {
        self.mechanism.secret(user, password).is_ok_and(|secret| {
            let derived = Credential::derive(self.mechanism, self.iterations, self.salt.clone(), &secret);
            are_equal(&derived.stored_key, &self.stored_key)
        })
    }

    pub fn to_document(&self) -> Document {
        doc! {
            "iterationCount": self.iterations.get() as i32,
            "salt": BASE64.encode(&self.salt),
            "storedKey": BASE64.encode(&self.stored_key),
            "serverKey": BASE64.encode(&self.server_key),
        }
    }

    pub fn parse(mechanism: Mechanism, fields: &Document) -> Option<Credential> {
        let bytes = |name| BASE64.decode(fields.get(name).as_str()?).ok();
        Some(Credential {
            mechanism,
            iterations: NonZeroU32::new(fields.get("iterationCount").as_exact_i64()?.try_into().ok()?)?,
            salt: bytes("salt")?,
            stored_key: bytes("storedKey")?,
            server_key: bytes("serverKey")?,
        })
    }
}

/// A login that has been challenged. Whatever goes wrong in it gives nothing, so that the client
/// learns only that it failed.
pub struct Conversation {
    credential: Credential,
    /// How the client's last message must begin.
    expected: String,
    /// The first two messages.
    history: String,
}

/// The header of a client's first message, the rest of it, the user's name, and the client's nonce.
fn parse_first(message: &str) -> Option<(&str, &str, String, &str)> {
    // "y" is a client that would bind to the TLS channel if the server offered that.
    let bare = message.strip_prefix("n,,").or_else(|| message.strip_prefix("y,,"))?;
    let mut parts = bare.split(',');
    let (user, nonce) = (parts.next()?.strip_prefix("n=")?, parts.next()?.strip_prefix("r=")?);
    Some((&message[..3], bare, user.replace("=2C", ",").replace("=3D", "="), nonce))
}

impl Conversation {
    pub fn user_in(first: &str) -> Option<String> {
        parse_first(first).map(|(_, _, user, _)| user)
    }

    /// Also returns the challenge.
    pub fn start(first: &str, credential: Credential) -> Option<(Conversation, String)> {
        let (header, bare, _, client_nonce) = parse_first(first)?;
        let nonce = format!("{client_nonce}{}", BASE64.encode(random_bytes(24)));
        let challenge =
            format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        let (expected, history) =
            (format!("c={},r={nonce}", BASE64.encode(header)), format!("{bare},{challenge}"));
        Some((Conversation { credential, expected, history }, challenge))
    }

    /// Checks the client's proof, and returns the server's.
    pub fn finish(self, last: &str) -> Option<String> {
        let Credential { mechanism, stored_key, server_key, .. } = self.credential;
        let (signed, proof) = last.rsplit_once(",p=").filter(|(signed, _)| *signed == self.expected)?;
        let (transcript, mut client_key) = (format!("{},{signed}", self.history), BASE64.decode(proof).ok()?);
        client_key
            .iter_mut()
            .zip(mechanism.sign(&stored_key, &transcript))
            .for_each(|(byte, mask)| *byte ^= mask);
        are_equal(&mechanism.hash(&client_key), &stored_key)
            .then(|| format!("v={}", BASE64.encode(mechanism.sign(&server_key, &transcript))))
    }
}
