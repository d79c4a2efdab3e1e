//! The commands and their flags. Scripts depend on every name here.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::host_flags::HostFlags;
use super::suite_flags::{BaseArguments, ComparisonArguments, RunFlags, SuiteFlags, allow_listen};
use crate::commands::discard::DiscardFlags;
use crate::commands::evidence_push::PushFlags;
use crate::commands::gate::GateFlags;
use crate::commands::golden::transfer::VersionFlags;
use crate::commands::prove::auto::AutoFlags;

/// Runs a test suite so that it cannot damage anything, and so that green means what it says.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    /// Log each stage and each probe of the host to stderr; twice for more detail
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in the sandbox, on the work tree as it is
    #[command(mut_arg("listen", allow_listen))]
    Run {
        /// This golden artifact is meant to be rewritten, so that is no damage
        #[arg(long, value_name = "NAME")]
        retrain: Vec<String>,
        #[command(flatten)]
        host: HostFlags,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Run the suite on exactly the commit, and judge whether the run is complete
    Verify {
        #[command(flatten)]
        base: ComparisonArguments,
        #[command(flatten)]
        host: HostFlags,
        /// Launch this many shards there at once, and merge them
        #[arg(long, value_name = "N", requires = "on", conflicts_with_all = ["shard", "base"], value_parser = clap::value_parser!(u16).range(1..=256))]
        shards: Option<u16>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Return to a run on another machine, and bring its results home
    Attach {
        /// The job's id [default: this checkout's only job]
        job: Option<String>,
        /// Bring only the evidence and the trainings, and leave the other files there
        #[arg(long)]
        leave_files: bool,
        /// Give the job up without contacting its machine, as when that is gone
        #[arg(long, conflicts_with = "leave_files")]
        forget: bool,
    },
    /// Break the code on purpose, in the sandbox, and see which tests notice
    #[command(group(clap::ArgGroup::new("generated").args(["revisions", "auto"])))]
    Prove {
        /// Patches that break the code, as `git diff` writes them
        #[arg(long = "patch", value_name = "FILE", num_args = 1.., required_unless_present_any = ["revisions", "auto"])]
        patches: Vec<PathBuf>,
        /// Run today's tests on the code of this commit
        #[arg(long = "against", value_name = "REV")]
        revisions: Vec<String>,
        /// The files that `--against` and `--auto` leave alone [default: the usual names of tests]
        #[arg(long, value_name = "GLOB", requires = "generated")]
        tests: Vec<String>,
        #[command(flatten)]
        auto: AutoFlags,
        #[command(flatten)]
        suite: SuiteFlags,
    },
    /// Watch the tests run, and find those that pass without checking anything
    Audit {
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Find the tests that break a test, or that it needs
    Bisect {
        /// The test's id, or the end of it
        test: String,
        #[command(flatten)]
        suite: SuiteFlags,
    },
    /// Find the files and variables without which the suite differs from a run outside
    Explain {
        #[command(flatten)]
        suite: SuiteFlags,
    },
    /// Join the evidence of a suite's shards
    Merge {
        /// The folder for the merged evidence
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Each shard's evidence, or a folder that holds them all
        #[arg(required = true, value_name = "DIR|FILE")]
        sources: Vec<PathBuf>,
    },
    /// Put what a run wrote in its place, or list what is held
    Take {
        /// The run's id, as in its record [default: the latest run that wrote the path]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// Also replace files that were edited since the run, and golden artifacts
        #[arg(long)]
        force: bool,
        /// Take all that the last run wrote, apart from caches and its /tmp
        #[arg(long, conflicts_with = "paths")]
        all: bool,
        /// Take nothing, and show the path, size, age and run of each file that is held
        #[arg(long, conflicts_with_all = ["all", "force"])]
        list: bool,
        /// Print that list as JSON
        #[arg(long, requires = "list", conflicts_with_all = ["all", "force"])]
        json: bool,
        /// Files or folders, in the checkout or outside it
        #[arg(required_unless_present_any = ["all", "list"], value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Remove files that runs wrote, and that you do not want to take
    Discard(DiscardFlags),
    /// Keep trained artifacts safe
    #[command(subcommand)]
    Golden(GoldenCommand),
    /// Write the list of tests, with the skips to allow, from the last run
    Pin {
        /// Write `expect.reads` from the files that the run opened, and not the list of tests
        #[arg(long, conflicts_with = "force")]
        reads: bool,
        /// Write `expect.hollow` from the findings of an audit, and not the list of tests
        #[arg(long, conflicts_with_all = ["force", "reads"])]
        hollow: bool,
        /// Drop the tests that the run lacks, even if its command may have selected only some
        #[arg(long)]
        force: bool,
        /// The evidence to take the tests from [default: the last run]
        #[arg(value_name = "DIR|FILE")]
        source: Option<PathBuf>,
    },
    /// Print a run's summary again, as text, Markdown or a page
    Show {
        /// The evidence: a folder, an archive or a run's id [default: the last run]
        #[arg(value_name = "DIR|FILE")]
        source: Option<PathBuf>,
        /// Print Markdown, for a pull request or GITHUB_STEP_SUMMARY
        #[arg(long)]
        markdown: bool,
        /// Write one self-contained page
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Show what differs between two runs
    Diff {
        /// Evidence: a folder, an archive or a run's id
        a: PathBuf,
        b: PathBuf,
        /// Print the differences as JSON
        #[arg(long)]
        json: bool,
        /// Exit 3 if there are any
        #[arg(long)]
        exit_code: bool,
    },
    /// Pack a run's evidence, push it to the remote, or check it
    #[command(subcommand)]
    Evidence(EvidenceCommand),
    /// Exit 0 only if this commit, or one with the same files, has complete evidence
    Gate {
        #[command(flatten)]
        flags: GateFlags,
        #[command(flatten)]
        base: BaseArguments,
    },
    /// Import, list and remove images to run on
    #[command(subcommand)]
    Image(ImageCommand),
    /// Show or clear what is kept to make later runs faster
    #[command(subcommand)]
    Cache(CacheCommand),
    /// Print what a run would mount, pass and hide
    Plan {
        /// Show the plan of `verify`, and not of `run`
        #[arg(long)]
        verify: bool,
        /// Print the OCI runtime spec
        #[arg(long)]
        oci: bool,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Write a first sealrun.toml and Justfile recipes
    Init {
        /// Also run the suite once, and pin its tests with the skips that it has today
        #[arg(long)]
        pin: bool,
        /// Also `git add` the files that this writes, and any golden manifests
        #[arg(long)]
        stage: bool,
        /// The test command, as from the project's folder [default: the usual one for such a project]
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema
    Schema { subject: Document },
    /// Say what this host gives a run, what is missing, and how to mend it
    Doctor {
        /// The profile whose needs count
        #[arg(long, value_name = "NAME", default_value = "cpu")]
        profile: String,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        host: HostFlags,
    },
}

#[derive(clap::Subcommand)]
pub enum GoldenCommand {
    /// Save a trained file or folder in the store, and write its manifest
    Add {
        path: PathBuf,
        /// The manifest is golden/NAME.json [default: the last part of the path]
        #[arg(long)]
        name: Option<String>,
        /// Files in it that tests may change [default: what the manifest has]
        #[arg(long, value_name = "GLOB")]
        mutable: Vec<String>,
    },
    /// Hold each artifact against its manifest and the store
    Status,
    /// Put artifacts back as their manifests have them, saving what is there first
    Restore {
        name: Option<String>,
        /// Another saved version, as `golden log` names it
        #[arg(long, value_name = "DIGEST", requires = "name")]
        version: Option<String>,
    },
    /// List the saved versions
    Log { name: Option<String> },
    /// Adopt an artifact as a run rewrote it: in the store, the work tree and the manifest
    Promote {
        name: String,
        /// The run's id [default: the only run here that rewrote the manifest's version]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Write the artifacts that the manifests name to one tar file
    Export {
        file: PathBuf,
        #[command(flatten)]
        choice: VersionFlags,
    },
    /// Send the artifacts that the manifests name to the remote
    Push {
        #[command(flatten)]
        choice: VersionFlags,
        /// A folder, or s3://BUCKET/PREFIX [default: `golden.remote` in sealrun.toml]
        #[arg(long, value_name = "URL")]
        remote: Option<String>,
        /// Also send the files that the remote has, in case they are corrupt there
        #[arg(long)]
        force: bool,
    },
    /// Fetch the artifacts that the manifests name from the remote into the store
    Pull {
        /// [default: every artifact]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// A folder, s3://BUCKET/PREFIX or https://... [default: `golden.remote` in sealrun.toml]
        #[arg(long, value_name = "URL")]
        remote: Option<String>,
    },
    /// Put an exported file's artifacts in the store
    Import { file: PathBuf },
    /// Free space: remove the versions that you name, or that runs left long ago
    Gc {
        /// Only say what would go
        #[arg(long, short = 'n')]
        dry_run: bool,
        /// Remove the versions that runs left, and the files that no version names, if they are
        /// older than this, such as 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<std::time::Duration>,
        /// Saved versions to remove for good
        #[arg(value_name = "[NAME@]DIGEST")]
        versions: Vec<String>,
    },
}

#[derive(clap::Subcommand)]
pub enum EvidenceCommand {
    /// Make one reproducible tar file of a run's evidence
    Pack {
        /// The evidence: a folder, or a run's id
        #[arg(value_name = "DIR")]
        source: PathBuf,
        file: PathBuf,
        /// Also write FILE.sig, a signature made with this SSH key
        #[arg(long, value_name = "KEY")]
        sign: Option<PathBuf>,
    },
    /// File a run's evidence in the remote, where `gate` looks for it
    Push(PushFlags),
    /// Find any changed, missing or extra file, and derive the verdict again
    Check {
        #[arg(value_name = "DIR|FILE")]
        source: PathBuf,
    },
}

#[derive(clap::Subcommand)]
pub enum ImageCommand {
    /// Check and unpack an OCI layout, a `docker save` archive, or a tar of a root file system
    Import {
        #[arg(value_name = "PATH[:TAG]")]
        source: PathBuf,
        /// What to call it [default: the file's name, up to its first dot]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the imported images
    List,
    /// Remove a name, and the image with its last name
    Remove {
        #[arg(required = true, value_name = "NAME|DIGEST")]
        names: Vec<String>,
    },
}

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Say how much room the caches take
    Status,
    /// Remove the caches of every checkout; no held file, artifact or image is touched
    Clear,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Document {
    /// record.json
    Record,
    /// sealrun.toml
    Config,
}
