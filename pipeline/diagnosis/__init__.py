"""Why a run did not learn, and what to try."""
