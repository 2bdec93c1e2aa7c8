//! The log on standard error.

use tracing_subscriber::fmt::format::debug_fn;

use crate::output::Format;

/// A log that cannot be written, as on a full disk, must stop nothing.
pub(crate) fn start(format: Format) {
    let log =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        Format::Json => log.json().flatten_event(true).init(),
        // The other fields only repeat parts of the message.
        Format::Text => {
            let message = debug_fn(|out, field, value| match field.name() {
                "message" => write!(out, "{value:?}"),
                _ => Ok(()),
            });
            log.fmt_fields(message).init()
        }
    }
}
