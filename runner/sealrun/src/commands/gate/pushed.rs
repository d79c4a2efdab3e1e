//! Looks in the remote for evidence that has been pushed.

use super::{AcceptedEvidence, Gate, Objections};
use crate::commands::evidence_push::RemotePlace;
use crate::commands::named_evidence;
use common::Result;
use evidence::signature;
use files::OrCannot;
use golden::{EvidenceKey, PushedArchive, Remote, RemoteAccess};
use model::config;

impl Gate<'_> {
    /// A change must not be able to name a remote that its author fills, so with `--base` the address is
    /// the one in the commit that this names.
    fn remote_place(&self, objections: &mut Objections) -> Result<Option<RemotePlace>> {
        let Self { context, flags, change, .. } = self;
        let own = RemotePlace::find(context, flags.remote.as_deref(), &flags.profile)?;
        let (Some(change), None) = (change, &flags.remote) else { return Ok(own) };
        let file = context.config.as_deref().and_then(|file| context.checkout.relative(file));
        let Some(file) = file else { return Ok(None) };
        let content = change.files.repository.file_at(&change.files.target, file)?;
        let text = String::from_utf8_lossy(content.as_deref().unwrap_or_default());
        // Rules of the base that cannot be read are a finding already.
        let keys = config::parse(common::text::without_bom(&text)).unwrap_or_default();
        let settings =
            config::resolve(&keys, &flags.profile).or_else(|_| config::resolve(&keys, "cpu"));
        let address = settings.ok().and_then(|settings| settings.remote);
        if own.is_some_and(|own| Some(&own.address) != address.as_ref()) {
            objections.add(
                "`golden.remote` is read from the base, and this change has another; merge that \
                 setting first, or give `--remote`",
            );
        }
        Ok(address.map(|address| RemotePlace { address, base: context.project.clone() }))
    }

    /// Tries every push, so that a later one cannot mask an earlier one. An error means that the remote
    /// may have evidence which could not be read.
    pub(super) fn search_remote(
        &self,
        objections: &mut Objections,
    ) -> Result<Option<AcceptedEvidence>> {
        let (Some(place), Some(tree)) = (self.remote_place(objections)?, &self.wanted.head.tree)
        else {
            return Ok(None);
        };
        let remote = place.open(RemoteAccess::Read)?;
        let (project, profile) = (&self.wanted.terms.project, &self.wanted.profile);
        let pushes = remote.pushes(&EvidenceKey { project, profile, tree: tree.shared_part() });
        let mut failure = pushes.failure;
        for (index, pushed) in pushes.found.iter().enumerate().rev() {
            let name = format!("push {} in {}", index + 1, remote.address);
            match pushed {
                Ok(pushed) => match self.try_push(&remote, pushed, &name, objections) {
                    Ok(None) => {}
                    Ok(accepted) => return Ok(accepted),
                    Err(error) => failure = failure.or(Some(error)),
                },
                Err(fault) => objections.add(&format!("{name}: {fault}")),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if pushes.found.is_empty() {
            let what = if !remote.has_marker() {
                "is empty, or its address is wrong"
            } else if pushes.may_be_forbidden {
                "has no evidence of this tree and profile, or does not let you read it"
            } else {
                "has no evidence of this tree and profile"
            };
            objections.add(&format!("the remote {} {what}", remote.address));
        }
        objections.has_asked_remote = true;
        Ok(None)
    }

    fn try_push(
        &self,
        remote: &Remote,
        pushed: &PushedArchive,
        name: &str,
        objections: &mut Objections,
    ) -> Result<Option<AcceptedEvidence>> {
        if self.signers.is_some() && pushed.signature.is_none() {
            objections.add(&format!("{name}: it is not signed"));
            return Ok(None);
        }
        let scratch = named_evidence::scratch();
        let folder = files::temporary_folder_in(&scratch).cannot_at("write in", &scratch)?;
        let archive = folder.path().join("evidence.tar");
        if let Err(fault) = remote.fetch_archive(pushed, &archive)? {
            objections.add(&format!("{name}: {fault}"));
            return Ok(None);
        }
        if let Some(text) = &pushed.signature {
            let file = signature::beside(&archive);
            std::fs::write(&file, text).cannot_at("write", &file)?;
        }
        let accepted = self.try_source(&archive, name, objections);
        if accepted.is_some() && self.signers.is_none() {
            report::warn(
                "anyone who can write to the remote could have made this; use `--signers`",
            );
        }
        Ok(accepted)
    }
}
