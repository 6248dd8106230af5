//! RFC 3161 time stamps: asking for one, and checking who signed it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::{SignedData, SignerInfo};
use der::asn1::{Any, BitString, ObjectIdentifier, OctetString};
use der::{Decode, Encode, Sequence, Tag, Tagged};
use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage};
use x509_cert::Certificate;
use x509_cert::ext::pkix::ExtendedKeyUsage;
use x509_cert::spki::AlgorithmIdentifierOwned;

use crate::event::{Label, Time};
use crate::receipt::Digest;

const SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.3");
const CONTENT_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.3");
const MESSAGE_DIGEST: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.4");
const TOKEN_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
static TIME_STAMPING: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.8");
/// Each is tried as the signer's.
const MAX_CERTIFICATES: usize = 10;

#[derive(Sequence)]
struct Imprint {
    algorithm: AlgorithmIdentifierOwned,
    hash: OctetString,
}

#[derive(Sequence)]
struct Query {
    version: u8,
    imprint: Imprint,
    nonce: u64,
    wants_certificate: bool,
}

#[derive(Sequence)]
struct Reply {
    status: Status,
    token: Option<ContentInfo>,
}

#[derive(Sequence)]
struct Status {
    code: u8,
    text: Option<Vec<String>>,
    failure: Option<BitString>,
}

/// A `TimeStampReq`.
pub fn query(digest: Digest, nonce: u64) -> der::Result<Vec<u8>> {
    let algorithm = AlgorithmIdentifierOwned { oid: SHA256, parameters: Some(Any::null()) };
    let imprint = Imprint { algorithm, hash: OctetString::new(&digest.bytes()[..])? };
    Query { version: 1, imprint, nonce, wants_certificate: true }.to_der()
}

/// The certificates that an auditor trusts to vouch for a time.
#[derive(Clone, Default)]
pub struct Authorities(Vec<CertificateDer<'static>>);

impl Authorities {
    pub fn add(&mut self, pem: &[u8]) -> Result<()> {
        let all = pem::parse_many(pem).unwrap_or_default().into_iter().filter(|pem| pem.tag() == "CERTIFICATE");
        let all: Vec<CertificateDer> = all.map(|pem| pem.into_contents().into()).collect();
        ensure!(
            !all.is_empty(),
            "it is not plain text from `-----BEGIN CERTIFICATE-----` to `-----END CERTIFICATE-----`"
        );
        ensure!(all.iter().all(|it| webpki::anchor_from_trusted_cert(it).is_ok()), "a certificate in it is damaged");
        self.0.extend(all);
        Ok(())
    }
}

/// A token that a certificate inside it has signed. Anyone can make one.
pub struct Token {
    pub digest: Digest,
    pub nonce: Option<u64>,
    time: Time,
    signer: CertificateDer<'static>,
    others: Vec<CertificateDer<'static>>,
}

/// What a trusted authority has signed.
pub struct Stamp {
    pub authority: Label,
    pub time: Time,
}

impl Token {
    /// From a `TimeStampResp`. The error says what is wrong with "it".
    pub fn open(reply: &[u8]) -> Result<Self> {
        let Reply { status, token } = Reply::from_der(reply).ok().context("it is not an RFC 3161 reply")?;
        let Some(token) = token.filter(|_| status.code <= 1) else {
            bail!("it is a refusal: {}", Label::new(status.text.unwrap_or_default().join(" ")))
        };
        let signed: SignedData = token.content.decode_as()?;
        let info: OctetString = signed.encap_content_info.econtent.context("it has no content")?.decode_as()?;
        let [signer] = signed.signer_infos.0.as_slice() else { bail!("it does not have exactly one signer") };
        check_attributes(signer, info.as_bytes())?;
        let message = attributes_as_signed(&token.content)?;

        let certificates = signed.certificates.iter().flat_map(|set| set.0.iter()).filter_map(|choice| match choice {
            CertificateChoices::Certificate(certificate) => Some(certificate.to_der().ok()?.into()),
            _ => None,
        });
        let mut others: Vec<CertificateDer> = certificates.take(MAX_CERTIFICATES).collect();
        let has_signed = |certificate: &CertificateDer| {
            EndEntityCert::try_from(certificate).is_ok_and(|certificate| {
                let mut algorithms = ALL_VERIFICATION_ALGS.iter();
                algorithms.any(|it| certificate.verify_signature(*it, &message, signer.signature.as_bytes()).is_ok())
            })
        };
        let place = others.iter().position(has_signed).context("no certificate in it has signed it")?;
        let (digest, time, nonce) = read_info(info.as_bytes())?;
        Ok(Self { digest, nonce, time, signer: others.swap_remove(place), others })
    }

    /// The error says why the signer is not trusted. Certificates must have been valid at the token's own time.
    pub fn trusted_by(&self, authorities: &Authorities) -> Result<Stamp> {
        let certificate = Certificate::from_der(&self.signer)?;
        let fields = certificate.tbs_certificate();
        let (authority, at) = (Label::new(fields.subject()), Duration::from_micros(self.time.0.try_into()?));
        let usage = fields.get_extension::<ExtendedKeyUsage>()?;
        ensure!(usage.is_some_and(|(_, it)| it.0.contains(&TIME_STAMPING)), "{authority} is no time-stamp authority");
        if authorities.0.contains(&self.signer) {
            let valid =
                fields.validity().not_before.to_unix_duration()..=fields.validity().not_after.to_unix_duration();
            ensure!(valid.contains(&at), "the certificate of {authority} was not valid at the time");
        } else {
            let roots: Vec<_> = authorities.0.iter().flat_map(webpki::anchor_from_trusted_cert).collect();
            // A certificate between the two need not name any usage.
            let (usage, at) = (KeyUsage::required_if_present(TIME_STAMPING.as_bytes()), UnixTime::since_unix_epoch(at));
            let signer = EndEntityCert::try_from(&self.signer)?;
            if let Err(error) =
                signer.verify_for_usage(ALL_VERIFICATION_ALGS, &roots, &self.others, at, usage, None, None)
            {
                bail!("--tsa-ca does not vouch for {authority} ({error})");
            }
        }
        Ok(Stamp { authority, time: self.time })
    }
}

/// They must commit to `info` as a time stamp.
fn check_attributes(signer: &SignerInfo, info: &[u8]) -> Result<()> {
    let attributes = signer.signed_attrs.as_ref().context("it has no signed attributes")?;
    let value = |oid| attributes.iter().find(|it| it.oid == oid)?.values.iter().next().map(Any::value);
    let algorithm = match signer.digest_alg.oid {
        SHA256 => &digest::SHA256,
        SHA384 => &digest::SHA384,
        SHA512 => &digest::SHA512,
        other => bail!("it is signed with the hash {other}, and only SHA-2 is accepted"),
    };
    ensure!(value(CONTENT_TYPE) == Some(TOKEN_INFO.as_bytes()), "it is not a time stamp");
    ensure!(value(MESSAGE_DIGEST) == Some(digest::digest(algorithm, info).as_ref()), "its content was edited");
    Ok(())
}

/// What the signature is over. Decoding would sort them, as DER asks and some of DigiCert's tokens do not.
fn attributes_as_signed(signed_data: &Any) -> Result<Vec<u8>> {
    let signers = signed_data.decode_as::<Vec<Any>>()?.pop().context("it has no signer")?;
    let fields = Vec::<Any>::from_der(signers.value())?;
    let [_version, _signer, _hash, attributes, ..] = &fields[..] else { bail!("it has no signed attributes") };
    Ok(Any::new(Tag::Set, attributes.value())?.to_der()?)
}

/// From a `TSTInfo`. The `der` crate's own type for a time refuses the fractions that RFC 3161 allows.
fn read_info(info: &[u8]) -> Result<(Digest, Time, Option<u64>)> {
    let fields = Vec::<Any>::from_der(info)?;
    let [_version, _policy, imprint, _serial, time, optional @ ..] = &fields[..] else { bail!("it has no time") };
    let Imprint { algorithm, hash } = imprint.decode_as()?;
    let hash = <[u8; 32]>::try_from(hash.as_bytes()).ok().filter(|_| algorithm.oid == SHA256);
    let time = jiff::civil::DateTime::strptime("%4Y%m%d%H%M%S%.fZ", time.value())?;
    let nonce = optional.iter().find(|it| it.tag() == Tag::Integer).and_then(|it| it.decode_as().ok());
    Ok((hash.context("it is not about a SHA-256")?.into(), jiff::tz::Offset::UTC.to_timestamp(time)?.into(), nonce))
}
