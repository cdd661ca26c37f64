package jwks

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

var errConfiguration = errors.New("the answer is the issuer's OpenID configuration, not its keys; give the jwks_uri in it")

// A keySet is an issuer's public signing keys. Several may have one id.
type keySet []signingKey

type signingKey struct {
	id, algorithm string // either may be empty
	public        jwt.VerificationKey
}

func (s keySet) has(id string) bool {
	return slices.ContainsFunc(s, func(k signingKey) bool { return k.id == id })
}

// candidates returns the keys that may have signed a token. One with no id can have any.
func (s keySet) candidates(id, algorithm string) (found jwt.VerificationKeySet) {
	for _, k := range s {
		if (id == "" || k.id == id) && (k.algorithm == "" || k.algorithm == algorithm) {
			found.Keys = append(found.Keys, k.public)
		}
	}
	return found
}

// parseSet reads each key by itself, so that one with a flaw costs only its own tokens. It
// fails if no signing key is left.
func parseSet(published []byte) (keys keySet, flaws, err error) {
	var set struct {
		Keys   []json.RawMessage `json:"keys"`
		Issuer json.RawMessage   `json:"issuer"`
	}
	if err := json.Unmarshal(published, &set); err != nil {
		return nil, nil, fmt.Errorf("the answer is not a key set in JSON: %w", err)
	}
	for i, text := range set.Keys {
		switch key, signs, err := parseKey(text); {
		case err != nil:
			flaws = errors.Join(flaws, fmt.Errorf("key %d: %w", i+1, err))
		case signs:
			keys = append(keys, key)
		}
	}
	switch {
	case set.Keys == nil && set.Issuer != nil:
		return nil, nil, errConfiguration
	case len(keys) == 0:
		return nil, flaws, errors.New("the answer holds no public signing key")
	}
	return keys, flaws, nil
}

func parseKey(text []byte) (_ signingKey, signs bool, _ error) {
	var key struct {
		jwkset.JWKMarshal
		// Only the key is used, so a flaw in the certificate beside it does not matter.
		Certificates json.RawMessage `json:"x5c"`
	}
	if err := json.Unmarshal(text, &key); err != nil || !isForSignatures(&key.JWKMarshal) {
		return signingKey{}, false, err
	}
	parsed, err := jwkset.NewJWKFromMarshal(key.JWKMarshal, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
	if err != nil {
		return signingKey{}, false, err
	}
	return signingKey{key.KID, key.ALG.String(), parsed.Key()}, true, nil
}

// isForSignatures leaves out secrets, and keys that any of their members marks as for encryption.
func isForSignatures(key *jwkset.JWKMarshal) bool {
	return key.KTY != jwkset.KtyOct && key.CRV != jwkset.CrvX25519 &&
		(key.USE == "" || key.USE == jwkset.UseSig) &&
		(len(key.KEYOPS) == 0 || slices.Contains(key.KEYOPS, jwkset.KeyOpsVerify) || slices.Contains(key.KEYOPS, jwkset.KeyOpsSign)) &&
		(key.ALG == "" || slices.Contains(Methods(), key.ALG.String()))
}
