"""Why a call compiled or traced: earlier calls, and the difference from them."""
