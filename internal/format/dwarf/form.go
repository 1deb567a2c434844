package dwarf

import "github.com/unspool/unspool/internal/wire"

// A form is how an attribute's value is stored (DWARF 5, 7.5.6).
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// A value is an attribute before it is resolved. The number of an inline
// string is its position.
type value struct {
	number uint64
	form   form
}

// variableSize is the size of a form that must be read to be skipped.
const variableSize = -1

func (enc encoding) size(f form) int {
	switch f {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formFlag, formRef1, formStrx1, formAddrx1:
		return 1
	case formData2, formRef2, formStrx2, formAddrx2:
		return 2
	case formStrx3, formAddrx3:
		return 3
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		return 4
	case formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formData16:
		return 16
	case formAddr:
		return int(enc.addrSize)
	case formRefAddr:
		if enc.version == 2 {
			return int(enc.addrSize)
		}
		return int(enc.offsetSize)
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt:
		return int(enc.offsetSize)
	}
	return variableSize
}

// value reads a value of any form.
func (enc encoding) value(r *wire.Reader, f form) value {
	switch f {
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		return value{r.ULEB(), f}
	case formSdata:
		return value{uint64(r.SLEB()), f}
	case formString:
		position := uint64(r.Pos)
		r.CString()
		return value{position, f}
	case formExprloc, formBlock:
		r.Skip(r.ULEB())
	case formBlock1:
		r.Skip(r.Uint(1))
	case formBlock2:
		r.Skip(r.Uint(2))
	case formBlock4:
		r.Skip(r.Uint(4))
	case formData16:
		r.Skip(16)
	case formIndirect:
		if actual := form(r.ULEB()); actual != formIndirect {
			return enc.value(r, actual)
		}
		r.Fail()
	default:
		// An unknown form has variableSize, which fails the read.
		return value{r.Uint(enc.size(f)), f}
	}
	return value{form: f}
}
