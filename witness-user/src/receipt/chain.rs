//! Signing drafts, one after another, into a chain.

use rayon::prelude::{IntoParallelRefMutIterator, ParallelIterator};

use super::credential::{
    Action, ActionId, ChainStatus, Issuer, Parameters, Position, Principal, Receipt, ReceiptId, Runtime, Subject,
};
use super::merkle::{Frontier, Root};
use super::seal::{self, DataKey};
use super::{Digest, Draft, Entropy, Preview, Signer, signed};
use crate::event::{Label, Period, Tally, Time};
use crate::rules::Rules;

/// Fewer signatures than this are not worth waking other threads for.
const WORTH_SHARING: usize = 128;

/// What becomes of an exec's arguments.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Privacy {
    pub preview: Preview,
    /// Seal the salt alone.
    pub discard_arguments: bool,
}

/// A receipt and the bytes that it commits to.
pub struct Entry {
    pub id: ReceiptId,
    pub sequence: u64,
    pub hash: Digest,
    pub has_findings: bool,
    pub period: Period,
    pub tally: Tally,
    /// The signed credential, as one line of JSON.
    pub receipt: Vec<u8>,
    pub body: Vec<u8>,
    /// Empty except for an exec, a claim or a query.
    pub sealed: Vec<u8>,
}

pub struct Chain {
    id: Label,
    signer: Signer,
    data_key: DataKey,
    privacy: Privacy,
    length: u64,
    last: Option<Digest>,
    tree: Frontier,
}

impl Chain {
    pub fn new(id: Label, signer: Signer, data_key: DataKey, privacy: Privacy) -> Self {
        Self { id, signer, data_key, privacy, length: 0, last: None, tree: Frontier::default() }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn root(&self) -> Root {
        self.tree.root()
    }

    /// A link covers no signature, so other threads sign one batch while this one links the next.
    pub fn append(
        &mut self,
        batches: &[Vec<Draft>],
        rules: &Rules,
        now: Time,
        entropy: &mut impl Entropy,
    ) -> Vec<Vec<Entry>> {
        let (signer, mut all) = (self.signer.clone(), Vec::from_iter(batches.iter().map(|_| Vec::new())));
        let sign = |entry: &mut Entry| signed::sign(&mut entry.receipt, now, &signer);
        let mut link = |entries: &mut Vec<Entry>, drafts: &[Draft]| {
            entries.extend(drafts.iter().map(|draft| self.link(draft, rules, now, entropy)))
        };
        if batches.iter().map(Vec::len).sum::<usize>() < WORTH_SHARING {
            all.iter_mut().zip(batches).for_each(|(entries, drafts)| link(entries, drafts));
            all.iter_mut().flatten().for_each(sign);
        } else {
            rayon::in_place_scope(|scope| {
                for (entries, drafts) in all.iter_mut().zip(batches) {
                    link(entries, drafts);
                    scope.spawn(move |_| entries.par_iter_mut().for_each(sign));
                }
            });
        }
        all
    }

    /// The entry's receipt has no proof yet.
    fn link(&mut self, draft: &Draft, rules: &Rules, now: Time, entropy: &mut impl Entropy) -> Entry {
        let mut contents = draft.contents(rules);
        let action = rules.action(contents.class);
        let sequence = self.length + 1;
        let mut sealed = Vec::new();
        if let Some(arguments) = contents.arguments {
            let commitment;
            (commitment, sealed) = self.data_key.seal(sequence, arguments, self.privacy.discard_arguments, entropy);
            contents.statement.arguments = Some(commitment);
            if contents.class.is_exec() {
                contents.statement.preview = self.privacy.preview.of(action, arguments);
            }
        }
        let terminal = contents.statement.stop.is_some();
        let (id, has_findings) = (ReceiptId(entropy.uuid()), !contents.statement.findings.is_empty());
        let receipt = Receipt {
            context: Default::default(),
            subject: Subject {
                action: Action {
                    emitter_metadata: contents.dropped,
                    id: ActionId(id.0),
                    parameters_hash: Parameters::hash(&contents.body, seal::hash(&sealed)),
                    peer_credential: contents.peer,
                    risk: rules.risk(contents.class, &contents.statement.findings),
                    target: contents.target,
                    timestamp: contents.time,
                    name: action.name.clone(),
                },
                chain: Position {
                    chain_id: self.id.clone(),
                    previous_receipt_hash: self.last,
                    sequence,
                    status: terminal.then_some(ChainStatus::Complete),
                    terminal: terminal.then_some(true),
                },
                key_rotation: contents.key_rotation,
                outcome: contents.outcome,
                principal: Principal {
                    id: match contents.uid {
                        Some(uid) => Label::new(format_args!("urn:witness:uid:{uid}")),
                        None => Label::new("urn:witness:host"),
                    },
                },
            },
            id,
            issuance_date: now,
            issuer: Issuer {
                id: self.signer.identity().did().clone(),
                runtime: Runtime { witness: contents.statement },
            },
            types: Default::default(),
            version: Default::default(),
        };
        let line = receipt.canonical();
        let hash = Digest::of(&line);
        (self.length, self.last) = (sequence, Some(hash));
        self.tree.push(hash);
        Entry {
            id,
            sequence,
            hash,
            has_findings,
            period: contents.period,
            tally: contents.tally,
            receipt: line,
            body: contents.body,
            sealed,
        }
    }
}
