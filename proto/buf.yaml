version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # Google's AIPs have standard methods return the resource itself.
  except:
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    COMMENTS:
      - quoron/internal
