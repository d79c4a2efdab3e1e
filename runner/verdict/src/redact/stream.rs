//! Redacts what is written in pieces, before any of it reaches the disk.

use std::io::{self, Write};
use std::sync::Arc;

use super::{Redactor, Scope, patterns, replaced};

const BATCH: usize = 256 << 10;

/// The end of what was written waits for [`Write::flush`], which says that no more is coming.
pub struct Stream<W> {
    redactor: Arc<Redactor>,
    scope: Scope,
    /// The last `released` bytes that were passed on, and then those that wait. The former are kept
    /// because a name in them can show that a value which waits is a secret.
    window: Vec<u8>,
    released: usize,
    destination: W,
}

impl<W: Write> Stream<W> {
    pub fn new(redactor: &Arc<Redactor>, scope: Scope, destination: W) -> Self {
        Self { redactor: Arc::clone(redactor), scope, window: Vec::new(), released: 0, destination }
    }

    /// Whatever starts this far from the end may be unfinished.
    fn margin(&self) -> usize {
        let longest = self.redactor.declared.as_ref().map_or(0, |declared| declared.longest);
        longest.max(2 * patterns::SPAN)
    }

    fn release(&mut self, margin: usize) -> io::Result<()> {
        let (mut from, to) = (self.released, self.window.len() - margin);
        let mut spans = self.redactor.spans(&self.window, self.scope);
        spans.retain(|span| span.start < to && span.end > from);
        // A secret that began in the last batch was replaced there, so its rest is only left out.
        if spans.first().is_some_and(|span| span.start < from) {
            from = spans.remove(0).end.min(to);
        }
        let spans = Vec::from_iter(spans.iter().map(|it| it.start - from..it.end.min(to) - from));
        self.destination.write_all(&replaced(&self.window[from..to], &spans))?;
        self.released = to.min(self.margin());
        self.window.drain(..to - self.released);
        Ok(())
    }
}

impl<W: Write> Write for Stream<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.window.extend_from_slice(bytes);
        let spans_lines = || {
            self.redactor.declared.as_ref().is_some_and(|declared| declared.spans_lines)
                || patterns::has_private_key(&self.window)
        };
        // Whole lines go at once, so that a run that is killed still has its log.
        if bytes.ends_with(b"\n") && !spans_lines() {
            self.release(0)?;
            self.window.clear();
            self.released = 0;
        } else if self.window.len() >= BATCH + 2 * self.margin() {
            self.release(self.margin())?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.release(0)?;
        self.destination.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_it_is_cut_a_stream_reads_as_the_whole_text_does() {
        let alphabet: Vec<_> = "abZ09 <&\"'\\/:@=é\n".chars().collect();
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = |most, kinds| -> String {
                (0..random.usize(2..most)).map(|_| alphabet[random.usize(..kinds)]).collect()
            };
            let secret = format!("Q{}Q", text(30, alphabet.len()));
            let forms = [
                secret.clone(),
                quick_xml::escape::escape(&secret).into_owned(),
                serde_json::Value::from(&*secret).to_string(),
                " a://b:Q/@Q@c ".into(),
                " MY_TOKEN=QQ ".into(),
            ];
            // Some texts have no line ends, and are long enough for several batches.
            let (parts, kinds) =
                if seed % 8 == 0 { (12_000, alphabet.len() - 1) } else { (50, alphabet.len()) };
            let whole: String = (0..parts).map(|part| text(60, kinds) + &forms[part % 5]).collect();
            let redactor = Arc::new(Redactor::new(&[secret.as_bytes()]).expect("short"));
            let mut stream = Stream::new(&redactor, Scope::Pieces, Vec::new());
            let mut rest = whole.as_bytes();
            while !rest.is_empty() {
                let piece =
                    rest.split_off(..random.usize(1..200).min(rest.len())).expect("in range");
                stream.write_all(piece).expect("in memory");
            }
            stream.flush().expect("in memory");
            assert!(!stream.destination.contains(&b'Q'), "seed {seed}");
            assert!(
                stream.destination == *redactor.bytes(whole.as_bytes(), Scope::Pieces),
                "seed {seed}"
            );
        }
    }
}
