"""Names the root cause in a log.

`reader` streams the bytes, `prefilter` picks the lines worth reading, and `matching` tries the signatures on
them. `story` keeps the errors that were not survived, `ranking` picks the root cause by their structure
(`tracebacks`, `messages`), and `wording` and `quoting` say it.
"""

from mlconform.diagnosis.analysis import explain, explain_stream
from mlconform.diagnosis.loading import check_signature_files

__all__ = ["check_signature_files", "explain", "explain_stream"]
